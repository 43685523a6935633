# Seconds a marker for survival's fastest route: coxph.fit from the base fit, and the paired C with its error.
library(survival)
d <- read.csv(commandArgs(TRUE)[1], colClasses = "numeric")
x <- as.matrix(d[startsWith(names(d), "x")])
markers <- d[startsWith(names(d), "marker")]
y <- Surv(d$time, d$status)
fit <- function(x, init) coxph.fit(x, y, NULL, NULL, init, coxph.control(), NULL, "efron", NULL, resid = FALSE)
compute_c <- function(fit) concordancefit(y, fit$linear.predictors, reverse = TRUE, influence = 1, timefix = FALSE)
base <- fit(x, NULL)
base_c <- compute_c(base)
seconds <- system.time(for (marker in markers) {
  new <- fit(cbind(x, marker), c(base$coefficients, 0))
  new_c <- compute_c(new)
  se <- sqrt(sum((new_c$dfbeta - base_c$dfbeta)^2))
})
cat(sum(seconds[1:2]) / ncol(markers), format(c(tail(new$coefficients, 1), new_c$concordance - base_c$concordance), digits = 12))
