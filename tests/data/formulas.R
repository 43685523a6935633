# Stores R's regressions on formulas for sim_cox.csv in formulas.json. Run in this directory.
suppressMessages({library(survival); library(splines); library(jsonlite)})

d <- read.csv("sim_cox.csv", stringsAsFactors = TRUE)
shown <- transform(d[1:20, ], marker = 3 * marker)  # many are beyond the knots
logistic <- function(terms) {
  glm(as.formula(paste("event ~", terms)), binomial, d, control = glm.control(1e-12))
}
cox <- function(terms, rows = d) {
  formula <- as.formula(paste("Surv(time, event) ~", terms))
  coxph(formula, rows, control = coxph.control(eps = 1e-11, iter.max = 50), model = TRUE)
}
risks <- function(fit, rows) {
  if (inherits(fit, "glm")) return(unname(predict(fit, rows, type = "response")))
  1 - as.vector(summary(survfit(fit, rows, se.fit = FALSE), 60)$surv)
}

answers <- function(fit) {
  crossed <- fit("log(age) + sex*stage + marker")
  table <- coef(summary(crossed))
  curved <- fit("age + ns(marker, knots = c(-0.5, 0.5), Boundary.knots = c(-2, 2))")
  list(
    estimate = unname(coef(crossed)), se = unname(sqrt(diag(vcov(crossed)))),
    pvalue = unname(table[, ncol(table)]), ratio_limits = unname(exp(confint.default(crossed))),
    natural_spline = risks(curved, shown),
    b_spline = suppressWarnings(risks(fit("bs(marker, df = 4)"), shown)),
    curvature = 2 * as.numeric(logLik(curved) - logLik(fit("age + marker")))
  )
}

# A published model that is too low and too extreme, recalibrated.
d$risk <- plogis(-2 + 1.5 * d$marker)
links <- c(logistic = "qlogis(risk)", cox = "log(-log(1 - risk))")
recalibrated <- function(fit, link) list(
  intercept = risks(fit(sprintf("offset(%s)", link)), d[1:20, ]),
  slope = risks(fit(link), d[1:20, ])
)
until_horizon <- transform(d, event = event * (time <= 60))
cox_offset <- function() {  # survfit takes no new rows for a model without terms
  link <- log(-log(1 - d$risk))
  fit <- coxph(Surv(time, event) ~ link, cbind(until_horizon, link), init = 1, iter.max = 0, model = TRUE)
  risks(fit, data.frame(link = link[1:20]))
}

write_json(
  list(
    logistic = c(answers(logistic), recalibrated(logistic, links[["logistic"]])),
    cox = c(answers(cox), list(intercept = cox_offset(), slope = risks(cox(links[["cox"]], until_horizon), d[1:20, ])))
  ),
  "formulas.json", digits = 12, auto_unbox = TRUE, pretty = TRUE
)
