# Scaled down for a CPU: DrQ-v2 has 84×84 frames, batches of 256 and layers of 1024. The networks
# are residual, as in SAC's recipe. Normalized pixels make a small body stand out from the scenery.
obs:
  pixels: true
  size: 48
  normalize_images: true
algo:
  residual: true
  hidden: [256]
  lr: 1e-3
  lr_schedule: linear
  weight_decay: 0.01
  tau: 0.02
  noise_std: 0.5
eval:
  episodes: 3
