steps: 60_000
algo: {batch_size: 256, epochs: 10, lr: 2e-3, gamma: 0.99, gae_lambda: 0.9}
actors: {steps: 32}
