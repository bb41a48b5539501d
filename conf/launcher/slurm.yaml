# @package _global_
# Submits each job of a sweep as a Slurm job with two GPUs.
defaults:
  - override /hydra/launcher: submitit_slurm

trainer:
  devices: 2

hydra:
  mode: MULTIRUN
  launcher:
    nodes: 1
    tasks_per_node: 1     # relage starts the ranks; with two tasks, Hydra ignores the second's result
    gpus_per_node: ${trainer.devices}
    cpus_per_task: 8
    mem_gb: 64
    timeout_min: 1440
    max_num_timeout: 20   # the maximum number of requeues; each resumes from the last epoch
    additional_parameters: {requeue: true}
