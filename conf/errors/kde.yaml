# `errors` is the distribution of the baseline's residuals, which DAR training adds to the labels.
# Here it is a kernel density estimate of the validation residuals, truncated to ±limit years.
distribution: {_target_: relage.retrieval.errors.KernelDensity, limit: 20}
epoch_factor: 1   # multiplies dar.schedule.epochs
