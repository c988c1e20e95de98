algo:
  hidden: [128, 128]
  batch_size: 128
  lr: 5e-4
  grids: true
actors:
  steps: 100
