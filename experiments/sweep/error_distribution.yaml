# @package _global_
# relage train -m sweep=error_distribution data=fgnet seed=0,1,2
#
# Table VI: the fitted residual distribution (`errors`) against a uniform one.
dar: {rounds: 1, keep: always}
retrieval: {references: 2}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      errors: kde,uniform
