data:
  align: false
  known_framing: null
  protocol: subject
  subject_namespace: null
  shares:
    valid: 0.05
    calibration: 0.05
    test: 0.2
  min_faces: 80
  folds: null
  split_file: null
  split_seed: 0
  fraction: 1.0
  limit: null
  name: synthetic
  reader:
    _target_: relage.pipeline.stages.synthetic.read
  faces: 120
interval:
  level: 0.9
  min_band_faces: 30
report:
  legal_age: 18
  min_group_faces: 30
  gallery: false
  test: true
trainer:
  accelerator: auto
  devices: 1
  precision: fp32
  gradient_clip_val: null
  gradient_clip_algorithm: null
  accumulate_grad_batches: 1
  max_epochs: null
  log_every_n_steps: 10
  deterministic: null
wandb:
  mode: disabled
  project: relage
  entity: null
  name: null
  group: null
  tags: []
  notes: null
  log_model: false
  log_predictions: false
overwrite: false
trust_code: false
retrieval:
  method: nearest
  pool: 30
  references: 10
seed: 0
init_from: null
extra_data: []
debug: null
callbacks: {}
logger: {}
backbone:
  name: test_resnet
  custom: null
  pretrained: false
  weights: null
  size: 48
  tune: 3
  lr: null
  layer_decay: null
  drop_path: 0.0
  taps: []
  remove:
  - layer3
  - layer4
  partners: []
augment:
  probability: 0.5
  flip: 0.5
  rotation: 8.0
  shift: 0.04
  zoom: 0.03
  brightness: 0.05
  contrast: 0.05
  saturation: 0.3
  grey: 0.0
  erase: 0.0
  border: 0.0
stored_views: 1
age_balance: 0.3
bar:
  task:
    _target_: null
  members: 1
  views: 1
  attention_views: 2
  ema_decay: null
  trunk:
    widths:
    - 16
    input_dropout: 0.0
    dropout: 0.1
  phases:
    mean:
      epochs: 0
      lr: 0.001
      batch_size: 128
      min_steps: 10
      patience: null
      cosine: true
      warmup: 0.05
    both:
      epochs: 0
      lr: 0.001
      batch_size: 128
      min_steps: 10
      patience: null
      cosine: true
      warmup: 0.05
    all:
      epochs: 6
      lr: 0.005
      batch_size: 32
      min_steps: 10
      patience: null
      cosine: true
      warmup: 0.05
identity:
  width: 512
  scale: 64.0
  margin: 0.5
  schedule:
    epochs: 0
    lr: 0.0003
    batch_size: 32
    min_steps: 10
    patience: null
    cosine: true
    warmup: 0.05
dar:
  task:
    _target_: relage.tasks.dar.DarTask
  rounds: 2
  keep: always
  encoder: frozen
  net:
    custom: null
    projection: 8
    age_width: 4
    widths:
    - 16
    scorer_width: 4
    dropout: 0.2
    max_difference: 20
    residuals: true
    sees: faces
  loss:
    _target_: relage.tasks.dar_loss.DarLoss
    distance: absolute
    age: 1.0
    cross_entropy: 1.0
    mean: 0.0
    variance: 0.0
    difference: 1.0
    reversed: 0.5
  schedule:
    epochs: 8
    lr: 0.003
    batch_size: 32
    min_steps: 10
    patience: null
    cosine: true
    warmup: 0.05
  later_lr: 0.0003
head:
  _target_: relage.nets.heads.dldl.LabelDistribution
  sigma: 2.0
  l1_weight: 1.0
uncertainty:
  method:
    _target_: relage.nets.stochastic.Dropout
  samples: 20
  spread_width: 8
  spread_weight: 1.0
errors:
  distribution:
    _target_: relage.retrieval.errors.KernelDensity
    limit: 20
  epoch_factor: 1
optimizer:
  _target_: torch.optim.AdamW
  weight_decay: 0.05
  fused: true
