defaults:
  - common
  - job
  - _self_
  - data: ???
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: ???                # pretrained, pretrained-small, a finished run's directory or its model/
split: all              # or one split of the data set
calibrate: false        # also write the model with intervals fitted to this data
calibration_share: 0.3  # the fraction of the samples to calibrate on; the rest are scored
