# When algo.recurrent is on. A clone does not bootstrap, so its memory may learn at the full rate.
algo:
  residual: true
  hidden: [256]
  lr: 2e-3
  memory_lr_share: 1
