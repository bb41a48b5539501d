# @package _global_
# relage train -m sweep=references data=fgnet seed=0,1,2
#
# Table IV: the number of references.
dar: {rounds: 1, keep: always}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      retrieval.references: 10,5,2,1
