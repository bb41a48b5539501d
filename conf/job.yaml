# The options common to `train` and `evaluate`.

interval:
  level: 0.9
  min_band_faces: 30    # an age band with fewer calibration samples is merged with its neighbor

references:             # measure the test error against the number of references
  person: []            # images of the same subject at other ages, as in [1,3,5]
  population: []        # images of other subjects that adapt the model, as in [10,100]; evaluate only
  draws: 20             # random choices of the references, for each number

report:
  legal_age: 18
  min_group_faces: 30   # groups with fewer test samples are not tested for bias
  gallery: true         # gallery.html shows faces; report.html never does
  test: true            # false: report the validation split only, as a hyperparameter search must
  charts: auto          # true or false. auto omits them in a sweep's jobs; `relage report JOB` adds them

trainer:
  accelerator: auto     # cpu or cuda
  devices: 1            # a count, or GPU indices such as [1]
  precision: auto       # of the backbone: fp32, bf16, fp16, or int8 for its frozen part. Heads are always fp32
  inference_batch_size: null   # images per batch outside training; null suits the device

wandb:
  mode: offline         # online or disabled
  project: relage
  entity: null
  name: null            # by default, the overrides. In a sweep, the swept ones are appended
  group: null           # by default, a sweep's jobs form a group
  tags: []
  notes: null
  log_model: false      # uploads features of the training faces, and the model's path
  log_predictions: false  # uploads each held-out sample's age, estimates and attributes

overwrite: false        # replace a finished run in the same directory
trust_code: false       # allow a loaded model to import a head or backbone from outside relage
