# @package _global_
# relage train -m sweep=retrieval data=fgnet seed=0,1,2
#
# Table V: the nearest references, or random ones of the same age.
dar: {rounds: 1, keep: always}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      retrieval.method: nearest,random
