# Writes screening.json: one coxph or glm fit for each marker, on that marker's complete rows of sim_cox.csv.
# Run from this directory.
library(survival)
d <- read.csv("sim_cox.csv")
d <- transform(d, skewed = exp(marker), noise = sin(seq_along(age)), incomplete = ifelse(centre %% 5 == 0, NA, marker),
               published = 0.03 * (age - 60), entry = 12 * age, exit = 12 * age + time, died = status == 1)

fit_cox <- function(formula, d, weighted = FALSE, clustered = FALSE) {
  d$w <- if (weighted) d$weight else 1
  d$unit <- if (clustered) d$centre else seq_len(nrow(d))
  environment(formula) <- environment()
  control <- coxph.control(eps = 1e-12, toler.chol = 1e-14)
  if (weighted || clustered) coxph(formula, d, weights = w, cluster = unit, control = control)
  else coxph(formula, d, control = control)
}
fit_logistic <- function(formula, d) glm(formula, binomial, d, epsilon = 1e-14)

screen <- function(fit, formula, ..., has_c = TRUE) sapply(c("marker", "skewed", "noise", "incomplete"), function(name) {
  rows <- na.omit(transform(d, z = d[[name]], incomplete = NULL))
  old <- fit(formula, rows, ...)
  new <- fit(update(formula, . ~ . + z), rows, ...)
  values <- list(n = nrow(rows), n_events = sum(rows$died), coefficient = coef(new)[["z"]], se = sqrt(vcov(new)["z", "z"]))
  if (is.null(new$naive.var)) values$statistic <- 2 * as.numeric(logLik(new) - logLik(old))
  if (has_c) {
    paired <- concordance(old, new)
    values$delta_c <- unname(diff(coef(paired)))
    values$delta_c_se <- sqrt(drop(c(-1, 1) %*% vcov(paired) %*% c(-1, 1)))
  }
  if (inherits(new, "glm")) {  # DeLong's variance, which divides by each class's size minus 1
    count_pairs <- function(fit) sign(outer(round(fitted(fit)[rows$died], 12), round(fitted(fit)[!rows$died], 12), "-")) / 2
    change <- count_pairs(new) - count_pairs(old)
    values$delta_c_se <- sqrt(var(rowMeans(change)) / nrow(change) + var(colMeans(change)) / ncol(change))
  }
  values
}, simplify = FALSE)

base <- Surv(time, died) ~ age + sex + stage
jsonlite::write_json(list(
  logistic = screen(fit_logistic, died ~ age + sex + stage),
  logistic_offset = screen(fit_logistic, died ~ sex + offset(published)),
  cox = screen(fit_cox, base),
  strata = screen(fit_cox, Surv(time, died) ~ age + sex + strata(stage)),
  offset = screen(fit_cox, Surv(time, died) ~ sex + offset(published)),
  entry = screen(fit_cox, Surv(entry, exit, died) ~ sex + stage, has_c = FALSE),
  weights = screen(fit_cox, base, weighted = TRUE, has_c = FALSE),
  clusters = screen(fit_cox, base, weighted = TRUE, clustered = TRUE, has_c = FALSE)
), "screening.json", auto_unbox = TRUE, digits = I(10))
