# Once the pole stays up, both actions are worth nearly the same; long returns keep them apart.
algo:
  residual: true
  hidden: [128]
  lr: 1e-3
  lr_schedule: linear
  weight_decay: 0.01
  updates_per_step: 0.25
  target_every: 50
  epsilon: 0.2
actors:
  envs: 4
  steps: 25
replay:
  n_step: 20
