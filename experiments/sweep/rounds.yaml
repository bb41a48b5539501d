# @package _global_
# relage train -m sweep=rounds data=fgnet seed=0,1,2
#
# Table VIII: one or two DAR rounds, against no DAR and an ensemble of two BARs.
dar: {keep: always}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: one_bar,one_round,two_rounds,two_bars
