# Over ppo.yaml for several agents.
algo:
  hidden: [128, 128]
  activation: relu
  batch_size: 512
  epochs: 5
  lr: 1e-3
  gamma: 0.95
  gae_lambda: 0.9
  entropy_bonus: 0.01
actors:
  steps: 64
