algo:
  # With scaled rewards, one beta serves data sets whose rewards are of any size.
  scale_rewards: true
  beta: 30
  # The paper's pace is for a million updates. Until values reach back far enough to tell good
  # episodes from bad, the policy is no better than a clone.
  lr: 1e-3
  tau: 0.02
replay:
  n_step: 3
