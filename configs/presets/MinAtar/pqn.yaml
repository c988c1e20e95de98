steps: 5_000_000
algo:
  hidden: [128]
  epochs: 2
  lr: 1e-3
  scale_rewards: false
actors:
  envs: 64
  steps: 32
eval:
  every: 500_000
