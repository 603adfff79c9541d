// JointSDE for two outcomes as a TMB template: a mixture Kalman filter that remembers whether the
// last visit was an outlier. The state is the two levels and then the two deviations.
#include <TMB.hpp>

template <class Type>
struct Belief {
  Type mean[4], cov[4][4], weight;  // only the lower half of cov is kept up
};

template <class Type>
struct Pair {  // a symmetric matrix
  Type a, b, both;
  Pair(Type sd_a, Type sd_b, Type z) : a(sd_a * sd_a), b(sd_b * sd_b), both(sd_a * sd_b * tanh(z)) {}
};

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(t);
  DATA_MATRIX(y);  // two columns, with no gaps
  DATA_MATRIX(X);
  DATA_IVECTOR(first);  // each child's first row, then the number of rows
  PARAMETER_MATRIX(beta);
  PARAMETER_VECTOR(drift);
  PARAMETER_VECTOR(log_rate);
  PARAMETER(log_age_offset);
  PARAMETER_MATRIX(log_sd);  // rows: level, deviation, start, measurement, outlier
  PARAMETER_VECTOR(atanh_cor);
  PARAMETER_VECTOR(measurement_power);
  PARAMETER(logit_outlier_share);

  auto pair = [&](int k, Type a = 1, Type b = 1) {
    return Pair<Type>(a * exp(log_sd(k, 0)), b * exp(log_sd(k, 1)), atanh_cor[k]);
  };
  Type p = -exp(log_rate[0]), q = drift[0], r = drift[1], s = -exp(log_rate[1]);
  Pair<Type> level = pair(0), shock = pair(1, sqrt(-2 * p), sqrt(-2 * s)), start = pair(2), error = pair(3), outlier = pair(4);
  // The stationary covariance, and the eigenvalues half +- sqrt(gap).
  Type half = (p + s) / 2, det = p * s - q * r, gap = half * half - det, scale = -1 / (4 * half * det);
  Type s00 = scale * ((det + s * s) * shock.a - 2 * q * s * shock.both + q * q * shock.b);
  Type s11 = scale * ((det + p * p) * shock.b - 2 * r * p * shock.both + r * r * shock.a);
  Type s10 = scale * (2 * p * s * shock.both - s * r * shock.a - p * q * shock.b);
  Type root = sqrt(sqrt(gap * gap + 1e-24)), offset = exp(log_age_offset), share = invlogit(logit_outlier_share);
  Type prior[2] = {1 - share, share}, entry = min(t);
  matrix<Type> residual = y - X * beta;
  parallel_accumulator<Type> nll(this);

  for (int child = 0; child + 1 < first.size(); child++) {
    Belief<Type> begin = {{0, 0, 0, 0}, {{level.a}, {level.both, level.b}, {0, 0, start.a}, {0, 0, start.both, start.b}}, 1};
    Belief<Type> now[2] = {begin, begin}, next[2][2];
    Type before = entry, loglik = 0;
    for (int j = first[child]; j < first[child + 1]; j++) {
      Type clock = (offset + 0.5) * log((offset + t[j]) / (offset + before)), x = root * clock, grown = exp(x), fade = exp(half * clock);
      Type even = fade * CppAD::CondExpGt(gap, Type(0), (grown + 1 / grown) / 2, cos(x));
      Type odd = fade * CppAD::CondExpGt(gap, Type(0), (grown - 1 / grown) / 2, sin(x)) / root;
      Type F[2][2] = {{even + odd * (p - half), odd * q}, {odd * r, even + odd * (s - half)}};
      Type age = log((t[j] + 0.08) / 0.58), by_a = exp(measurement_power[0] * age), by_b = exp(measurement_power[1] * age);
      Type r00 = error.a * by_a * by_a, r11 = error.b * by_b * by_b, r10 = error.both * by_a * by_b, total = 0;
      before = t[j];
      int held = j == first[child] ? 1 : 2;
      for (int h = 0; h < held; h++) {
        Belief<Type> b = now[h], &old = now[h];
        Type d00 = old.cov[2][2] - s00, d10 = old.cov[3][2] - s10, d11 = old.cov[3][3] - s11, moved[2][2];
        for (int i = 0; i < 2; i++) {
          b.mean[2 + i] = F[i][0] * old.mean[2] + F[i][1] * old.mean[3];
          for (int k = 0; k < 2; k++) b.cov[2 + i][k] = F[i][0] * old.cov[2][k] + F[i][1] * old.cov[3][k];
          moved[i][0] = F[i][0] * d00 + F[i][1] * d10;
          moved[i][1] = F[i][0] * d10 + F[i][1] * d11;
        }
        b.cov[2][2] = s00 + moved[0][0] * F[0][0] + moved[0][1] * F[0][1];
        b.cov[3][2] = s10 + moved[1][0] * F[0][0] + moved[1][1] * F[0][1];
        b.cov[3][3] = s11 + moved[1][0] * F[1][0] + moved[1][1] * F[1][1];
        auto cov = [&](int i, int k) { return i > k ? b.cov[i][k] : b.cov[k][i]; };
        Type with[4][2], miss[2];
        for (int k = 0; k < 2; k++) {
          miss[k] = residual(j, k) - b.mean[k] - b.mean[2 + k];
          for (int i = 0; i < 4; i++) with[i][k] = cov(i, k) + cov(i, 2 + k);
        }
        Type v00 = with[0][0] + with[2][0] + r00, v11 = with[1][1] + with[3][1] + r11, v10 = with[1][0] + with[3][0] + r10;
        for (int kind = 0; kind < 2; kind++) {
          if (kind) v00 += outlier.a, v11 += outlier.b, v10 += outlier.both;
          Type inverse = 1 / (v00 * v11 - v10 * v10), w00 = v11 * inverse, w11 = v00 * inverse, w10 = -v10 * inverse;
          Type distance = miss[0] * (w00 * miss[0] + 2 * w10 * miss[1]) + w11 * miss[1] * miss[1];
          Belief<Type>& n = next[h][kind];
          for (int i = 0; i < 4; i++) {
            Type g0 = with[i][0] * w00 + with[i][1] * w10, g1 = with[i][0] * w10 + with[i][1] * w11;
            n.mean[i] = b.mean[i] + g0 * miss[0] + g1 * miss[1];
            for (int k = 0; k <= i; k++) n.cov[i][k] = b.cov[i][k] - g0 * with[k][0] - g1 * with[k][1];
          }
          total += n.weight = b.weight * prior[kind] * sqrt(inverse) * exp(-distance / 2) + 1e-200;
        }
      }
      loglik += log(total) - log(2 * M_PI);
      for (int kind = 0; kind < 2; kind++) {
        Belief<Type>&a = next[0][kind], &b = next[held - 1][kind], &n = now[kind] = a;
        if (held == 2) {
          Type w = b.weight / (n.weight += b.weight), apart[4];
          for (int i = 0; i < 4; i++) {
            n.mean[i] += w * (apart[i] = b.mean[i] - a.mean[i]);
            Type spread = (1 - w) * apart[i];
            for (int k = 0; k <= i; k++) n.cov[i][k] += w * (b.cov[i][k] - a.cov[i][k] + spread * apart[k]);
          }
        }
        n.weight /= total;
      }
    }
    nll -= loglik;
  }
  return nll;
}
