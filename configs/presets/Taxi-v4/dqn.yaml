steps: 60_000
algo:
  hidden: [64]
  batch_size: 64
  lr: 2e-3
  gamma: 0.95
  lr_schedule: linear
  updates_per_step: 0.5
  target_every: 100
  epsilon: 0.1
actors:
  envs: 4
  steps: 25
