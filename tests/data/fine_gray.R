# Stores the answers of cmprsk's crr and survival's finegray in fine_gray.json. Run in this directory.
suppressMessages({library(survival); library(cmprsk); library(jsonlite)})

fit_fine_gray <- function(time, status, x, horizon, ...) {
  fit <- crr(time, status, x, gtol = 1e-12, ...)
  curves <- predict(fit, x[1:20, , drop = FALSE])
  list(coefficients = unname(fit$coef), se = sqrt(diag(fit$var)), risks = curves[sum(curves[, 1] <= horizon), -1])
}

recalibrate <- function(horizon, d) {
  status <- ifelse(d$time > horizon, 0, d$status)
  link <- cbind(log(-log(1 - d$new)))
  list(
    slope = fit_fine_gray(d$time, status, link, horizon),
    intercept = fit_fine_gray(d$time, status, link, horizon, init = 1, maxiter = 0)["risks"]
  )
}

# Times rounded up to whole numbers. Censoring is moved off the event times, which finegray orders differently.
recalibrate_tied <- function(d) {
  d <- transform(d, time = ceiling(time) - (status == 0) / 2, link = log(-log(1 - new)))
  expanded <- finegray(Surv(time, factor(ifelse(time > 5, 0, status))) ~ link, d, etype = "1")
  fit <- coxph(Surv(fgstart, fgstop, fgstatus) ~ link, expanded, weights = fgwt, model = TRUE)
  1 - as.vector(summary(survfit(fit, d[1:20, ], se.fit = FALSE), 5)$surv)
}

tied <- read.csv("sim_cox.csv")
terms <- with(tied, cbind(age, sex == "male", marker))
write_json(
  list(
    version = as.character(packageVersion("cmprsk")),
    tied = fit_fine_gray(tied$time, pmin(tied$status, 2), terms, 60),
    efron_risks = recalibrate_tied(read.csv("sim_competing.csv")),
    recalibrated = lapply(c("2" = 2, "5" = 5), recalibrate, read.csv("sim_competing.csv"))
  ),
  "fine_gray.json", digits = 12, auto_unbox = TRUE, pretty = TRUE
)
