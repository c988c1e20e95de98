# Over ppo.yaml for self-play. A short horizon credits a win or a loss to the moves just before it,
# and a high entropy keeps the policy meeting positions that good play would never reach.
algo:
  hidden: [128, 64]
  activation: relu
  batch_size: 512
  epochs: 3
  lr: 3e-3
  gamma: 0.9
  gae_lambda: 0.5
  entropy_bonus: 0.15
actors:
  envs: 16
  steps: 64
