# Writes sampling_strata.json: the survey package's answers for sim_cox.csv, as a stratified sample.
suppressMessages({library(survey); library(survival); library(jsonlite)})
d <- transform(read.csv("sim_cox.csv"), stratum = centre %% 13, unit = centre %/% 13, y = as.numeric(status == 1))
d$loss <- with(d, (y - plogis(marker - 0.5))^2 - (y - plogis(age / 30 - 2.5))^2)
compute_answers <- function(design) {
  logistic <- svyglm(y ~ age + marker + stage, design, family = quasibinomial, epsilon = 1e-14)
  cox <- svycoxph(Surv(time, y) ~ age + marker + stage, design)
  list(df = degf(design), logistic_se = unname(SE(logistic)), cox_se = unname(SE(cox)),
       wald_f = drop(regTermTest(logistic, ~stage)$Ftest), brier_se = SE(svymean(~loss, design))[1],
       subgroup_brier_se = SE(svymean(~loss, subset(design, unit > 0 & age > 60)))[1])
}
write_json(list(
  clusters = compute_answers(svydesign(~unit, strata = ~stratum, weights = ~weight, nest = TRUE, data = d)),
  rows = compute_answers(svydesign(~1, strata = ~stratum, weights = ~weight, data = d))
), "sampling_strata.json", digits = 11, auto_unbox = TRUE, pretty = TRUE)
