# Tuned on Pong. Normalized pixels make the ball stand out from the first update.
obs:
  normalize_images: true
algo:
  small_kernels: true
  activation: relu
  hidden: [128]
  epochs: 3
  lr: 7e-4
  entropy_bonus: 0.01
actors:
  count: 1
eval:
  every: 100_000
  episodes: 3
