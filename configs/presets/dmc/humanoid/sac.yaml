# For bodies with tens of joints. SimbaV2 reports that a critic's stream of 128 fails on the dog.
algo:
  hidden: [512]
  critic_hidden: [1024]
  lr: 5e-4
