# Compiles a template beside this file, once for each version of it, and loads it on 2 threads.
suppressMessages(library(TMB))

load_template <- function(here, name) {
  template <- file.path(here, paste0(name, ".cpp"))
  build <- file.path(tools::R_user_dir("jaxgrowth-peers", "cache"), unname(tools::md5sum(template)))
  dir.create(build, recursive = TRUE, showWarnings = FALSE)
  setwd(build)
  if (!file.exists(dynlib(name))) {
    file.copy(template, ".")
    compile <- sprintf("TMB::compile('%s.cpp', '-O2', openmp = TRUE, framework = 'TMBad')", name)
    system2("Rscript", c("-e", shQuote(compile)), stdout = FALSE)
  }
  dyn.load(dynlib(name))
  invisible(openmp(2, DLL = name))
  invisible(capture.output(config(trace.parallel = 0, trace.optimize = 0, DLL = name)))
}
