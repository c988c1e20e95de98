steps: 60_000
algo:
  hidden: [256]
  lr: 2e-3
  gamma: 0.9
  lr_schedule: linear
  updates_per_step: 0.25
  target_every: 100
  epsilon: 0.1
  epsilon_fraction: 0.1
actors:
  envs: 8
  steps: 20
replay:
  her: future
