steps: 2_000_000
algo:
  hidden: [128, 128]
  activation: elu
  batch_size: 1024
  epochs: 4
  lr: 1.5e-3
  gamma: 0.97
  log_std: -1.0
  max_grad_norm: 1.0
  symmetry: true
actors:
  lag: 0
