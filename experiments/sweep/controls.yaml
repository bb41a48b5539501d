# @package _global_
# relage train -m sweep=controls data=appa_real seed=0,1,2
#
# The references' contribution: a DAR against its BAR, an ensemble of two BARs, and DARs with
# ablated references.
bar: {members: 1}
dar: {rounds: 1, keep: always}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: one_round,one_bar,two_bars,shuffled_references,reference_ages,no_references
