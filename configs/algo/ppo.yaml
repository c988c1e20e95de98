algo:
  hidden: [64, 64]
  batch_size: 128
  lr: 5e-4
actors:
  count: 2
  envs: 8
  steps: 128
