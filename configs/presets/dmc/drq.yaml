# Scaled down for a CPU: DrQ-v2 has 84×84 frames, batches of 256 and layers of 1024.
obs:
  pixels: true
  size: 48
algo:
  lr: 5e-4
eval:
  episodes: 3
