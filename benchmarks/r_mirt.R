# Fits one job of peers.py with R mirt. Arguments: the data's CSV file and the job as JSON.
suppressMessages(library(mirt))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
job <- jsonlite::fromJSON(arguments[2])

model <- job$factors
if (is.list(model)) {
  pattern <- sapply(model, function(items) names(data) %in% items)
  model <- mirt.model(pattern * 1, COV = diag(ncol(pattern)) == 0)
}
invisible(mirt(expand.table(LSAT7), 1, verbose = FALSE))  # Loads the package's code.
times <- c()
while (length(times) < 3 && sum(times) < 3) {
  set.seed(1)
  times <- c(times, system.time(
    fit <- do.call(mirt, c(list(data, model, verbose = FALSE), job$options))
  )[["elapsed"]])
}

found <- coef(fit, simplify = TRUE)
cat("\n", jsonlite::toJSON(digits = NA, auto_unbox = TRUE, list(
  seconds = median(times),
  slopes = found$items[, grep("^a", colnames(found$items)), drop = FALSE],
  intercepts = found$items[, grep("^d", colnames(found$items)), drop = FALSE],
  corr = found$cov
)), "\n")
