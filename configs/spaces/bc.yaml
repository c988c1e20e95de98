algo.gamma: null  # It reads no rewards.
algo.weight_decay: tag(log,interval(1e-4,1))
algo.lr_schedule: constant,cosine
