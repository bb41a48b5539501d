# @package _global_
# relage train -m sweep=optuna data=fgnet
#
# A hyperparameter search that minimizes valid/mae. It needs relage[search]; see docs/search.md.
# No parameter changes the cached features or the number of training steps.
defaults:
  - override /hydra/sweeper: optuna

report: {gallery: false}
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/search_${search_digest:}   # no time stamp, so that the same command resumes
  sweeper:
    n_trials: 20
    n_jobs: 2             # trials sampled at once, which a parallel launcher runs together
    sampler: {seed: 0}    # resuming replays the sampler
    params:
      bar.phases.both.lr: tag(log, interval(2e-4, 1e-2))
      bar.trunk.input_dropout: interval(0, 0.6)
      bar.trunk.dropout: interval(0, 0.5)
      optimizer.weight_decay: tag(log, interval(1e-3, 1))
      age_balance: interval(0, 0.6)
      dar.schedule.lr: tag(log, interval(2e-4, 5e-3))
