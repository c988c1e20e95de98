algo:
  hidden: [256]
  batch_size: 256
  epochs: 4
  lr: 2.5e-4
  clip: 0.1
  entropy_bonus: 0.01
actors:
  envs: 4
eval:
  every: 100_000
  episodes: 3
