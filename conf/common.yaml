# The options common to `train`, `evaluate` and `check`.

data:
  align: true           # false: the images are aligned crops already
  known_framing: null   # the fallback crop if no face is detected: [center x, center y, side]; null skips the image
  protocol: subject     # or random, which lets a subject span splits, for comparison with older work
  subject_namespace: null   # any text; it marks this data's subjects as different from a loaded model's
  shares:               # split fractions, for splits that the data lacks
    valid: 0.05
    calibration: null   # null is none with cross-fitting, and otherwise 0.05
    test: 0.2
  min_faces: 80         # the minimum size of valid and of calibration, up to 15% of the data each
  folds: null           # a number, or `subjects` to leave one subject out
  split_file: null      # a table of path and split, such as an earlier run's splits.csv
  split_seed: 0
  fraction: 1.0         # of the training split
  limit: null           # read only this many random samples; the run is then marked as a debug run

hydra:
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S.%f}_sweep
  help:
    header: ""
    footer: "Hydra's flags: --hydra-help"
