# Tuned for the time to a score, which the wider critic would double on so small a body.
algo:
  critic_hidden: [256]
  target_entropy: -1.0
  gamma: 0.99
  predict_change: false
  value_lr_share: 1
  scale_rewards: false
