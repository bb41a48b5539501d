# @package _global_
# The same batch in every step. The training loss of each stage should fall steadily.
defaults: [limit, _self_]

debug: overfit
trainer: {overfit_batches: 1, max_epochs: 40, log_every_n_steps: 1}
bar: {folds: null}
