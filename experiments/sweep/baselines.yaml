# @package _global_
# relage train -m sweep=baselines data=fgnet seed=0,1,2
#
# Tables II and III: each baseline head, alone and with a DAR. The conditional head is left
# out for data without its label column.
dar: {rounds: 1, keep: always}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      head: regression,expectation,dldl,coral,mean_variance,soft_ranking,attention,conditional
