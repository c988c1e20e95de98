# Over sac.yaml for more than eight actions and episodes of more than 500 steps. Such a body takes
# long to recover its balance, or to lose it.
algo:
  gamma: 0.995
  lr: 1e-3
