# Flipout: Gaussian weights in the trunk, with a zero-mean Gaussian prior.
defaults: [dropout, _self_]

method: {_target_: relage.nets.stochastic.Flipout, prior_std: 1.0, initial_std: 0.01}
