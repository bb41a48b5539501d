# `errors` is the distribution of the baseline's residuals, which DAR training adds to the labels.
# Here it is uniform on the whole years from -limit to limit.
distribution: {_target_: relage.retrieval.errors.Uniform, limit: 3}
epoch_factor: 2   # multiplies dar.schedule.epochs; the paper trains twice as long with it
