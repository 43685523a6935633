# Stores the answers of cox.zph, and of glm and coxph for updated risks, in updating.json. Run in this directory.
suppressMessages({library(survival); library(jsonlite)})

d <- transform(read.csv("sim_cox.csv"), entry = age, exit = age + time)
test_hazards <- function(formula) unname(cox.zph(coxph(formula, d, eps = 1e-11))$table)
tabulate_fit <- function(fit) unname(cbind(coef(fit), sqrt(diag(vcov(fit)))))

d$published <- plogis(0.04 * (d$age - 60) + 0.5 * (d$stage != "I") - 0.5)
d$logit <- qlogis(d$published)
d$link <- log(-log(1 - d$published))
logistic <- lapply(
  list(none = event ~ 0 + offset(logit), intercept = event ~ offset(logit), slope = event ~ logit,
    intercept_add = event ~ offset(logit) + marker + sex, slope_add = event ~ logit + marker + sex),
  glm, binomial, d, control = list(epsilon = 1e-14)
)
d$early <- d$event * (d$time <= 60)
cox <- lapply(
  list(intercept = Surv(time, early) ~ offset(link), slope = Surv(time, early) ~ link,
    slope_add = Surv(time, early) ~ link + marker + sex),
  function(formula) coxph(formula, d, eps = 1e-11, model = TRUE)
)
baseline <- summary(survfit(cox$slope_add, data.frame(link = 0, marker = 0, sex = "female")), 60)

write_json(
  list(
    version = as.character(packageVersion("survival")),
    zph = list(
      plain = test_hazards(Surv(time, status == 1) ~ age + stage + marker * sex),
      competing = test_hazards(Surv(time, status > 1) ~ age + stage + marker * sex),
      strata_offset = test_hazards(Surv(time, status == 1) ~ stage + marker + strata(sex) + offset(age / 50)),
      entry = test_hazards(Surv(entry, exit, status == 1) ~ stage + marker + strata(sex))
    ),
    logistic = lapply(logistic[-1], tabulate_fit), deviance = lapply(logistic, deviance),
    logistic_risks = unname(fitted(logistic$slope_add)[1:20]),
    cox = tabulate_fit(cox$slope_add), cox_deviance = lapply(cox, function(fit) -2 * tail(fit$loglik, 1)),
    cox_intercept = c(log(baseline$cumhaz), baseline$std.err / baseline$surv / baseline$cumhaz),
    cox_risks = 1 - as.vector(summary(survfit(cox$slope_add, d[1:20, ]), 60)$surv)
  ),
  "updating.json", digits = 12, auto_unbox = TRUE, pretty = TRUE
)
