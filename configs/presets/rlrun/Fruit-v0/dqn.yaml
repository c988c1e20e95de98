steps: 80_000
algo:
  head_target: mean
  hidden: [256]
  lr: 3e-3
  lr_schedule: linear
  updates_per_step: 0.125
  target_every: 25
  epsilon: 0.7  # The mean target values the random policy, and wants data from all over the grid.
actors:
  envs: 8
  steps: 25
