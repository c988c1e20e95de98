# For any environment with no preset of its own. Rewards are not scaled, since a rare large penalty
# would then shrink the differences between all other steps to nothing.
algo:
  residual: true
  hidden: [128]
  lr: 1e-3
  lr_schedule: linear
  weight_decay: 0.01
  updates_per_step: 0.25
  target_every: 100
replay:
  n_step: 3
explore:
  noise: auto
