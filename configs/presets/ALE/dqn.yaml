algo:
  hidden: [256]
  batch_size: 32
  lr: 1e-4
  updates_per_step: 0.25
  warmup_steps: 5000
  target_every: 500
  epsilon: 0.01
  epsilon_fraction: 0.1
actors:
  envs: 4
  steps: 25
replay:
  n_step: 3
eval:
  every: 100_000
  episodes: 3
