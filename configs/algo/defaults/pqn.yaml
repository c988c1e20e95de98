algo:
  hidden: [128, 128]
  batch_size: 128
  epochs: 4
  lr: 5e-4
  grids: true
actors:
  count: 1
  envs: 16
  steps: 16
