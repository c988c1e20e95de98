# For any environment with no preset of its own: SimBa's and SimbaV2's recipes, at a CPU's size.
algo:
  residual: true
  hidden: [256]
  critic_hidden: [384]
  predict_change: true
  batch_size: 128
  lr: 2e-3
  lr_schedule: linear
  weight_decay: 0.01
  tau: 0.02
  temperature: 0.01
  target_entropy: -0.5
  scale_rewards: ${algo.learn_temperature}  # A fixed temperature is in the environment's units.
replay:
  n_step: auto
