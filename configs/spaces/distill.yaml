algo.gamma: null  # It reads no rewards.
algo.epochs: 2,4,8
algo.lr_schedule: constant,cosine
