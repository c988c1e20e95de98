# SimBa's recipe at a CPU's size. Longer returns (replay.n_step) slow the walker down badly.
algo:
  residual: true
  hidden: [128]
  critic_hidden: [512]
  critics: 1
  batch_size: 128
  lr: 2e-3
  lr_schedule: linear
  weight_decay: 0.01
  tau: 0.02
  temperature: 0.01
  target_entropy: -0.5
