# usage: Rscript velocity_lme4.R VISITS.csv VELOCITIES.csv REPEATS
# The five velocity metrics over the first year at five densities, by lme4. It writes them, and
# prints the least time as JSON. All but the mixed models is vectorised, so lme4 sets the pace.
suppressMessages({library(lme4); library(jsonlite)})
arguments <- commandArgs(TRUE)
visits <- with(read.csv(arguments[1]), data.frame(id, t = agedays / 365.25, z = zlen))

thin <- function(d, density) {
  keep <- !duplicated(d$id) | !duplicated(d$id, fromLast = TRUE)
  for (target in head(seq(0, 1, length.out = density), -1)[-1]) {
    nearest <- order(d$id, ifelse(keep, Inf, round(abs(d$t - target), 9)))
    keep[nearest[!duplicated(d$id[nearest])]] <- TRUE
  }
  d[keep, ]
}

velocities <- function(density, d) {
  d <- d[abs(d$z) <= 6 & d$t <= 1, ]
  d <- d[tabulate(d$id)[d$id] >= 5, ]
  if (density != "all") d <- thin(d, as.integer(density))
  child <- cumsum(!duplicated(d$id))
  first <- d$z[!duplicated(d$id)]
  last <- d$z[!duplicated(d$id, fromLast = TRUE)]
  d$tc <- d$t - mean(d$t)
  d$base <- (first - mean(first))[child]
  own <- d$t - (rowsum(d$t, child) / tabulate(child))[child]
  control <- lmerControl(check.nobs.vs.nRE = "ignore", calc.derivs = FALSE)
  slope <- function(formula) {
    model <- suppressMessages(lmer(formula, d, REML = FALSE, control = control))
    ranef(model, condVar = FALSE)$id$tc
  }
  data.frame(
    density, id = unique(d$id), delta = last - first,
    conditional_delta = unname(resid(lm(last ~ first))),
    fixed_slope = as.vector(rowsum(own * d$z, child) / rowsum(own^2, child)),
    random_slope = slope(z ~ tc + (tc || id)), crs = slope(z ~ tc + tc:base + (tc || id))
  )
}

invisible(velocities("all", head(visits, 2000)))  # loads and compiles what lme4 needs
seconds <- Inf
for (repeated in seq_len(as.integer(arguments[3]))) {
  taken <- system.time(result <- lapply(c("2", "3", "4", "5", "all"), velocities, d = visits))
  seconds <- min(seconds, taken[["elapsed"]])
}
write.csv(do.call(rbind, result), arguments[2], row.names = FALSE)
cat(toJSON(list(seconds = seconds), auto_unbox = TRUE), "\n")
