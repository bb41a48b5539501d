# Cross-entropy over years, with penalties on the softmax's mean and variance.
_target_: relage.nets.heads.mean_variance.MeanVariance
mean_weight: 0.2        # the loss weight of half the mean's squared error
variance_weight: 0.05   # the loss weight of the variance
