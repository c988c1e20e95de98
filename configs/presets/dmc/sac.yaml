action_repeat: 2
algo:
  residual: true
  hidden: [128]
  critic_hidden: [256]
  critics: 1
  batch_size: 128
  lr: 2e-3
  weight_decay: 0.01
  tau: 0.02
  temperature: 0.01
  target_entropy: -0.5
  warmup_steps: 1000
replay:
  n_step: 3
