steps: 30_000
algo: {hidden: [256], batch_size: 64, lr: 1e-3, gamma: 0.9, head_target: mean, target_every: 100, epsilon: 0.1}
