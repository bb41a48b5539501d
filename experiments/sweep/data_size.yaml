# @package _global_
# relage train -m sweep=data_size data=appa_real seed=0,1,2
#
# The uncertainty paper's study: each method on nested fractions of the training split.
dar: {rounds: 0}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      uncertainty: dropout,dropconnect,flipout,ensemble
      data.fraction: 1.0,0.75,0.5,0.25,0.1,0.05,0.01
