# usage: Rscript joint_openmx.R FILE
# Fits JointSDE with a constant pace, flat means and normal errors in OpenMx, and prints JSON.
# FILE has the columns id, agedays, zlen and zwfl, which may have gaps. Children enter at birth.
#
# The exact steps are written as algebras. mxExpectationStateSpaceContinuousTime (OpenMx 2.22.10)
# integrates the noise with the drift transposed, which is wrong unless the drift is symmetric.
suppressMessages(library(OpenMx))
d <- read.csv(commandArgs(TRUE)[1])
d$gap <- ave(d$agedays, d$id, FUN = function(days) diff(c(0, days))) / 365.25

# A symmetric matrix from two SDs and a correlation.
pair <- function(name, sd) list(
  mxMatrix("Diag", 2, 2, TRUE, sd, paste0(name, c("_a", "_b")), lbound = 1e-4, name = paste0(name, "S")),
  mxMatrix("Stand", 2, 2, TRUE, 0, paste0(name, "_cor"), lbound = -0.999, ubound = 0.999, name = paste0(name, "C")),
  mxAlgebraFromString(sprintf("%sS %%*%% %sC %%*%% %sS", name, name, name), name = name))
shared <- c(pair("level", 0.6), pair("shock", 1.5), pair("start", 0.8), pair("error", 0.2), list(
  mxMatrix("Full", 2, 2, TRUE, c(-2, 0, 0, -2.5), c("a_a", "b_a", "a_b", "b_b"), name = "drift"),
  mxMatrix("Zero", 2, 2, name = "O"),
  mxMatrix("Iden", 2, 2, name = "I"),
  mxAlgebra(-solve(drift %x% I + I %x% drift) %*% cvectorize(shock), name = "v"),
  mxAlgebra(cbind(v[1:2, 1], v[3:4, 1]), name = "settled"),
  # The state is the two levels and then the two deviations.
  mxAlgebra(rbind(cbind(level, O), cbind(O, start)), name = "P0"),
  mxMatrix("Full", 2, 1, TRUE, 0, c("mean_a", "mean_b"), name = "D")))
own <- list(
  mxMatrix("Zero", 4, 1, name = "B"), mxMatrix("Zero", 4, 1, name = "x0"), mxMatrix("Unit", 1, 1, name = "u"),
  mxMatrix("Full", 2, 4, values = cbind(diag(2), diag(2)), dimnames = list(c("zlen", "zwfl"), paste0("x", 1:4)), name = "C"),
  mxAlgebra(expm(all.drift %x% data.gap), name = "decay"),
  mxAlgebra(rbind(cbind(all.I, all.O), cbind(all.O, decay)), name = "A"),
  mxAlgebra(rbind(cbind(all.O, all.O), cbind(all.O, all.settled - decay %&% all.settled)), name = "Q"),
  mxExpectationStateSpace("A", "B", "C", "all.D", "Q", "all.error", "x0", "all.P0", "u"),
  mxFitFunctionML())
children <- lapply(split(d, d$id), function(rows)
  mxModel(paste0("child", rows$id[1]), own, mxData(rows[c("gap", "zlen", "zwfl")], "raw")))
names <- unname(sapply(children, function(child) child$name))
model <- mxModel("all", shared, children, mxFitFunctionMultigroup(names))
fit <- mxRun(model, silent = TRUE, suppressWarnings = TRUE)
cat(jsonlite::toJSON(list(version = as.character(packageVersion("OpenMx")), loglik = -fit$output$fit / 2,
                          converged = fit$output$status$code <= 1, estimate = as.list(coef(fit)),
                          se = as.list(fit$output$standardErrors[, 1])), auto_unbox = TRUE, digits = 10))
