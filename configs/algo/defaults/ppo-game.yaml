# Over ppo.yaml for self-play.
algo:
  hidden: [256, 128]
  activation: relu
  batch_size: 512
  epochs: 3
  lr: 1e-3
  gae_lambda: 0.8
  entropy_bonus: 0.1
actors:
  envs: 16
  steps: 64
