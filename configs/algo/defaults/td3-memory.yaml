# When algo.recurrent is on: the networks and rates of SAC's preset for any environment.
algo:
  residual: true
  hidden: [256]
  lr: 2e-3
  lr_schedule: linear
  weight_decay: 0.01
  tau: 0.02
  scale_rewards: true
