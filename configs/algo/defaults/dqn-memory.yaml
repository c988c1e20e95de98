# Over dqn.yaml when algo.recurrent is on. Layer norm and long returns keep the values steady while
# the memory changes what they are computed from.
algo:
  residual: true
  hidden: [128]
  lr: 1e-3
  lr_schedule: linear
  weight_decay: 0.01
  scale_rewards: true
  updates_per_step: 0.25
  target_every: 100
  memory_lr_share: 0.1
replay:
  n_step: 5
