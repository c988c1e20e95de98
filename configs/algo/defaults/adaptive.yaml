# With algo.desired_kl, which sets the learning rate itself.
algo:
  lr_schedule: constant
