# Seconds that rms takes for the optimism of two Cox models, from 1,000 resamples each.
suppressPackageStartupMessages({library(rms); library(survival)})
d <- read.csv(commandArgs(TRUE)[1])
terms <- setdiff(names(d), c("time", "status"))
cat(system.time(for (model_terms in list(head(terms, -1), terms)) {
  fit <- cph(reformulate(model_terms, "Surv(time, status)"), d, x = TRUE, y = TRUE)
  validate(fit, B = 1000)
})[["elapsed"]])
