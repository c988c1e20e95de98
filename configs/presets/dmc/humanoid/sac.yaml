# For bodies with tens of joints. SimbaV2 reports that a critic's stream of 128 fails on the dog.
# The last four values are SimBa's, since the recipe's have not been tried on such bodies.
algo:
  hidden: [512]
  critic_hidden: [1024]
  lr: 5e-4
  gamma: 0.99
  predict_change: false
  value_lr_share: 1
  scale_rewards: false
