# Seconds that survival takes for two models' C and the error of their difference.
library(survival)
d <- read.csv(commandArgs(TRUE)[1], colClasses = "numeric")
run <- function() system.time({
  y <- Surv(d$time, d$status)
  fits <- lapply(d[c("old", "new")], concordancefit, y = y, reverse = TRUE, influence = 1)
  sqrt(sum((fits$new$dfbeta - fits$old$dfbeta)^2))
})[["elapsed"]]
cat(min(run(), run()))
