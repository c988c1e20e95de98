# So small a body does not need the wider critic, which would double the time to a score.
algo:
  critic_hidden: [256]
  target_entropy: -1.0
  gamma: 0.99  # Swinging up takes longer to learn with 0.98.
