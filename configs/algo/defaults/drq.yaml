algo:
  batch_size: 64
  updates_per_step: 0.5
  tau: 0.01
  policy_delay: 1
  noise_std: 1.0
  target_noise_clip: 0.3
replay:
  n_step: 3
