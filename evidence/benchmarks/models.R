# Seconds a resample for a loop of coxph.fit over two stratified models with an offset. It computes no measure.
library(survival)
d <- read.csv(commandArgs(TRUE)[1])
x <- as.matrix(d[startsWith(names(d), "x")])
y <- Surv(d$time, d$status == 1)
resample_count <- 10
run_refits <- function() for (resample in seq_len(resample_count)) {
  rows <- sample.int(nrow(d), replace = TRUE)
  for (columns in list(-ncol(x), TRUE)) {
    coxph.fit(x[rows, columns], y[rows], d$site[rows], d$score[rows], NULL, coxph.control(), NULL, "efron", NULL, resid = FALSE)
  }
}
cat(min(replicate(3, system.time(run_refits())[["elapsed"]])) / resample_count)
