# MC-Dropout. The spread_* keys configure the standard deviation branch.
method: {_target_: relage.nets.stochastic.Dropout}   # at the rate of bar.trunk.dropout
samples: 20         # T, the number of Monte Carlo samples
spread_width: 128   # the branch's hidden dimension
spread_weight: 1.0  # the weight of its loss
