# Seconds that riskRegression takes for a censored AUC difference with its error.
suppressPackageStartupMessages({library(riskRegression); library(prodlim); library(survival)})
d <- read.csv(commandArgs(TRUE)[1])
run <- function() system.time(Score(
  list(old = d$old, new = d$new), Hist(time, status) ~ 1, data = d,
  times = 5, metrics = "auc", null.model = FALSE, se.fit = TRUE
))[["elapsed"]]
cat(min(run(), run(), run()))
