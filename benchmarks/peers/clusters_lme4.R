# usage: Rscript clusters_lme4.R COHORT.csv
# Fits an LMM with a level for each village and child by ML with lme4; prints the result as JSON.
suppressMessages({library(lme4); library(jsonlite)})
d <- read.csv(commandArgs(TRUE)[1])
d$t <- d$agedays / 365.25
seconds <- system.time({
  m <- lmer(zwfl ~ t + arm + (1 | village) + (1 | id), d, REML = FALSE)
  se <- sqrt(diag(vcov(m)))
})[["elapsed"]]
cat(toJSON(list(loglik = as.numeric(logLik(m)), se = unname(se), seconds = seconds),
  auto_unbox = TRUE, digits = 12), "\n")
