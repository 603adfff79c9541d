# usage: Rscript joint_tmb.R FILE
# Fits JointSDE (joint.cpp) with cubic means in log(t + 0.08), and prints JSON.
# FILE has the columns id, agedays, zlen and zwfl, sorted and with no gaps.
here <- dirname(normalizePath(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
d <- read.csv(commandArgs(TRUE)[1])
source(file.path(here, "tmb.R"))
load_template(here, "joint")

began <- Sys.time()
t <- d$agedays / 365.25
X <- outer(log(t + 0.08), 0:3, "^")
y <- as.matrix(d[c("zlen", "zwfl")])
start <- list(beta = qr.solve(X, y), drift = c(0, 0), log_rate = c(0, 0.1), log_age_offset = log(0.1),
              log_sd = log(outer(c(0.5, 0.85, 0.85, 0.2, 1), apply(y, 2, sd))), atanh_cor = rep(0, 5),
              measurement_power = c(0, 0), logit_outlier_share = -4)
model <- MakeADFun(list(t = t, y = y, X = X, first = c(which(!duplicated(d$id)), nrow(d) + 1) - 1), start,
                   DLL = "joint", silent = TRUE)
best <- nlminb(model$par, model$fn, model$gr, control = list(iter.max = 1000, eval.max = 2000))
se <- sqrt(diag(solve(optimHess(best$par, model$fn, model$gr))))
seconds <- as.numeric(Sys.time() - began, units = "secs")

drift <- names(best$par) == "drift"
cat(jsonlite::toJSON(list(loglik = -best$objective, converged = best$convergence == 0, seconds = seconds,
                          drift = best$par[drift], se = se[drift]), auto_unbox = TRUE, digits = 10))
