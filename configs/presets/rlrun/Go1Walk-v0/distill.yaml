steps: 500_000
algo:
  hidden: [128, 128]
  batch_size: 512
