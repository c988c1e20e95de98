# Short rounds matter most: with 256 × 24 steps in one, it learns much more slowly.
steps: 1_500_000
algo:
  hidden: [128, 128]
  activation: elu
  batch_size: 512
  epochs: 3
  lr: 1.5e-3
  gamma: 0.96
  gae_lambda: 0.9
  log_std: -1.0
  max_grad_norm: 1.0
  symmetry: true
actors:
  lag: 0
