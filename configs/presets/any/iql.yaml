# With scaled rewards, one beta serves data sets whose rewards are of any size.
algo:
  scale_rewards: true
  beta: 30
