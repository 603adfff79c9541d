# Runs the code of docs/r.md, and checks what crosses between R and Python.
#
# usage: Rscript benchmarks/manual_in_r.R [--refresh]
#
# Run it from the root of a checkout, with the packages reticulate and ggplot2. It uses the active
# virtual environment, or else .venv. --refresh also rewrites the page's figure.

root <- getwd()
page <- paste(readLines("docs/r.md"), collapse = "\n")
fenced <- function(language) {
  pattern <- sprintf("(?s)(?<=```%s\n).*?(?=\n?```)", language)
  regmatches(page, gregexpr(pattern, page, perl = TRUE))[[1]]
}

dir.create(file.path(folder <- tempfile(), "examples"), recursive = TRUE)
stopifnot(file.copy("examples/visits.csv", file.path(folder, "examples")))
stopifnot(file.symlink(normalizePath(Sys.getenv("VIRTUAL_ENV", ".venv")), file.path(folder, ".venv")))
setwd(folder)
printed <- capture.output(eval(parse(text = fenced("r"))))
writeLines(printed)

stopifnot(
  "the page's output is stale" = identical(printed, strsplit(fenced("text"), "\n")[[1]]),
  file.size(c("ggplot.png", "prevalence.png", "results.md", "fit.json")) > 1000,
  nrow(birthdays) == 200, nrow(risks) == 400, nrow(curve) == 2, "rate" %in% rownames(coefficients)
)
for (table in list(differences, means, coefficients, errors, birthdays, risks, curve)) {
  stopifnot(is.data.frame(table), vapply(table, is.atomic, TRUE))
}

# Missing values of every type stay missing, a factor keeps its order, and dates give ages.
visits <- transform(
  visits, site = factor(site, c("Lake", "Hill")), born = as.Date("2021-03-14"), parity = subjid %% 3L
)
visits$seen <- visits$born + visits$agedays
visits$parity[visits$subjid == 1] <- NA
visits$sex[visits$subjid == 2] <- NA
dated <- jg$read_cohort(
  visits[names(visits) != "agedays"], birth_date = "born", visit_date = "seen", outcome = "zlen"
)
refit <- jg$fit(jg$GrowthSDE(covariates = list(mean = "site", level = "parity")), dated)
stopifnot(
  refit$n_children == 198,
  as.character(jg$contrast(refit, "site", 365)$level) == "Hill",
  dated$ages[1:3] == visits$agedays[1:3]
)

if ("--refresh" %in% commandArgs(TRUE)) {
  stopifnot(file.copy("ggplot.png", file.path(root, "docs", "images"), overwrite = TRUE))
}
cat("The page's code ran, and its results are as they should be.\n")
