algo:
  hidden: [64, 64]
  batch_size: 128
  lr: 5e-4
  grids: true
