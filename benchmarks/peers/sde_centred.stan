// The model of sde.cpp (log link) for Stan's NUTS, with every random effect sampled: centred.
data {
  int n_children;
  int n_rows;
  vector[n_rows] t;
  vector[n_rows] x;
  array[n_children + 1] int start;
  vector[n_children] group;
}
transformed data {
  // Parameters are sampled on roughly unit scales.
  vector[9] centre = [-25, 0, 35, -150, 250, 0, -120, 1.5, 0]';
  vector[9] scale = [1, 1, 2, 10, 20, 3, 14, 0.02, 0.02]';
  vector[4] sd_centre = log([7, 25, 23, 0.16]');
}
parameters {
  vector[9] beta_raw;
  vector[4] log_sd_raw;
  matrix[4, n_children] effect_raw;  // each child's own parameters, on roughly unit scales
}
transformed parameters {
  vector[9] beta = centre + scale .* beta_raw;
  vector[4] sds = exp(sd_centre + 0.1 * log_sd_raw);
}
model {
  beta_raw ~ normal(0, 30);
  log_sd_raw ~ normal(0, 10);
  matrix[4, n_children] effect = rep_matrix(centre[{1, 3, 4, 8}], n_children)
                                 + diag_pre_multiply(exp(sd_centre), effect_raw);
  effect[1] ~ normal(beta[1] + beta[2] * group', sds[1]);
  effect[2] ~ normal(beta[3], sds[2]);
  effect[3] ~ normal(beta[4], sds[3]);
  effect[4] ~ normal(beta[8] + beta[9] * group', sds[4]);
  for (i in 1 : n_children) {
    real a1 = effect[1, i];
    real sigma2 = exp(2 * effect[4, i]);
    real q3 = -beta[7] / a1;
    real q2 = (3 * q3 - beta[5] - beta[6] * group[i]) / a1;
    real q1 = (2 * q2 - effect[3, i]) / a1;
    real q0 = (q1 - effect[2, i]) / a1;
    int n = start[i + 1] - start[i];
    vector[n] age = segment(t, start[i], n);
    vector[n] gap = segment(x, start[i], n) - (q0 + age .* (q1 + age .* (q2 + age * q3)));
    vector[n - 1] decay = exp(a1 * (age[2 : n] - age[1 : n - 1]));
    gap[2 : n] ~ normal(decay .* gap[1 : n - 1], sqrt(sigma2 / (2 * a1) * (square(decay) - 1)));
  }
}
