# CPU seconds of cv.glmnet's lasso Cox model, its chosen penalty and marker count, and its held-out linear predictor.
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
n <- as.integer(arguments[2])
p <- as.integer(arguments[3])
d <- matrix(readBin(arguments[1], "double", 2 * n * (p + 2)), 2 * n, byrow = TRUE)
x <- d[1:n, 1:p]
y <- cbind(time = d[1:n, p + 1], status = d[1:n, p + 2])
set.seed(0)
seconds <- system.time(fit <- cv.glmnet(x, y, family = "cox", nlambda = 50, penalty.factor = 1:p > 10))
# glmnet rescales the penalty factors to a mean of 1.
penalty <- fit$lambda.min * p / (p - 10)
n_selected <- sum(coef(fit, s = "lambda.min")[-(1:10)] != 0)
cat(sum(seconds[1:2]), penalty, n_selected, predict(fit, d[-(1:n), 1:p], s = "lambda.min"))
