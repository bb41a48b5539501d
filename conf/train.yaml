# The values here are the `fast` recipe's. The other recipes are overlays in experiments/.

defaults:
  - common
  - job
  - retrieval
  - _self_
  - data: ???
  - backbone: clip_b32
  - head: dldl
  - uncertainty: dropout
  - errors: kde
  - optimizer: adamw
  - experiment: fast
  - sweep: null
  - variant: null       # after the sweep, so that it overrides the sweep's values
  - launcher: null
  - logger: null        # tensorboard or csv
  - debug: null         # fast_dev_run, overfit, profiler or limit
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
init_from: null         # a run, or `pretrained`, whose weights training starts from
extra_data: []          # further training data, as in [fairface,{data:utkface,weight:0.5}]
debug: null             # set by the `debug` group

trainer:                # +trainer.NAME=VALUE passes any other argument of Lightning's Trainer
  compile: auto         # torch.compile: true, false, or auto for long fine-tuning on a GPU
  gradient_clip_val: null
  gradient_clip_algorithm: null   # norm, or value
  accumulate_grad_batches: 1
  max_epochs: null      # replaces the epochs of every stage that trains
  log_every_n_steps: 10
  deterministic: null
callbacks: {}           # +callbacks.NAME._target_=CLASS, for every trained stage
logger: {}              # +logger.NAME._target_=CLASS

backbone:
  name: ???             # any timm model
  custom: null          # or {_target_: ...}, a module from normalized images to [batch, feature_dim]
  pretrained: true
  weights: null         # a local file to use in place of the hub's
  size: 224
  window: null          # or {left, top, side, size}: the network sees only this square of the crop
  tune: 0               # the number of trainable last blocks, or `all`
  lr: null              # of the trained blocks; null is the stage's, but at most 3e-5 for a pretrained transformer
  layer_decay: null     # the factor on lr per layer toward the input; null is 0.75 for a pretrained transformer, else 1
  drop_path: 0.0        # stochastic depth of the trained blocks
  taps: []              # intermediate blocks whose mean output is appended to the features; -1 is the last
  tap_region: null      # what those means cover: [left, top, right, bottom] of the crop; null is all of it
  remove: []            # layers to replace with the identity
  partners: []          # auxiliary backbones, whose features are appended: {name, size, taps, tap_region, remove}

augment:
  probability: 0.5      # of each of: affine transform, color jitter, erasing, black border
  flip: 0.5
  rotation: 8.0         # degrees
  shift: 0.04
  zoom: 0.1
  brightness: 0.2
  contrast: 0.2
  saturation: 0.3
  grey: 0.15            # the probability of grayscale
  erase: 0.0            # the largest side of an erased square
  border: 0.25          # the widest black border, as a tight crop has
stored_views: 0         # augmented views of each image, for stages that train on cached features
age_balance: 0.3        # 0 samples every training image equally often, and 1 every age

bar:
  task: {_target_: null}   # a subclass of BarTask; null is relage's
  members: 1            # the ensemble size, for each fold
  folds: 5              # cross-fitting of a frozen backbone's heads; null trains on the whole split
  train_on_valid: false # the folds include the validation split, which is then scored out of fold
  views: 1              # views of an image that the head sees at once
  attention_views: 2    # what head=attention sets `views` to
  ema_decay: null       # per step; the last phase then validates and saves averaged weights
  trunk: {widths: [256], input_dropout: 0.4, dropout: 0.2}
  phases:
    mean:               # only the head, so that the standard deviation branch does not learn its initial errors
      epochs: 3         # 0 skips a phase
      lr: 1e-3
      batch_size: 128   # over all devices
      min_steps: 10     # the minimum steps per epoch; a small split is repeated
      patience: null    # early stopping: epochs without a better validation score
      cosine: true
      warmup: 0.05      # fraction of the steps
    both:               # the head and the standard deviation branch
      {epochs: 8, lr: 1e-3, batch_size: 128, min_steps: 10, patience: null, cosine: true, warmup: 0.05}
    all:                # those and the backbone, if backbone.tune is not 0
      {epochs: 10, lr: 2e-4, batch_size: 32, min_steps: 10, patience: null, cosine: true, warmup: 0.05}

identity:               # ArcFace; with 0 epochs, retrieval uses the BAR's backbone
  width: 512
  scale: 64.0
  margin: 0.5           # radians
  schedule:
    {epochs: 0, lr: 3e-4, batch_size: 32, min_steps: 10, patience: null, cosine: true, warmup: 0.05}

dar:
  task: {_target_: relage.tasks.dar.DarTask}
  rounds: 2
  keep: if_better       # on the validation split; or always
  encoder: frozen       # or train it, with references from a feature `bank` or end to end (`through`)
  net:
    custom: null        # or {_target_: ...}, a subclass of PairNetwork
    projection: 128     # the embedding dimension of each image before pairing; null for none
    age_width: 32
    widths: [256, 128]
    scorer_width: 32
    dropout: 0.2
    max_difference: 20
    residuals: true
    sees: faces         # reference ablation. The controls are shuffled_faces, ages, nothing
  loss:                 # the weights of Eq. 5's terms
    _target_: relage.tasks.dar_loss.DarLoss
    distance: absolute  # squared or huber
    age: 1.0
    cross_entropy: 1.0
    mean: 0.0
    variance: 0.0
    difference: 1.0
    reversed: 0.5
  schedule:
    {epochs: 4, lr: 1e-3, batch_size: 128, min_steps: 10, patience: null, cosine: true, warmup: 0.05}
  later_lr: 3e-4        # the learning rate from round 2 on
