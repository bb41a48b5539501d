# @package _global_
# relage train -m sweep=difference_head data=fgnet seed=0,1,2
#
# Table VII: with and without the residual regressors, by round.
dar: {rounds: 2, keep: always}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dar.net.residuals: true,false
