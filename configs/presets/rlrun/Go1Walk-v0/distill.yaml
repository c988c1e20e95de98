steps: 1_000_000
algo:
  hidden: [128, 128]
  memory_size: 128
  batch_size: 512
  lr: 3e-3
  log_std: -3.0
actors:
  envs: 64
  steps: 32
