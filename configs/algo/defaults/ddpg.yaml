# DDPG is TD3 without its three additions.
algo:
  critics: 1
  policy_delay: 1
  target_noise: 0
