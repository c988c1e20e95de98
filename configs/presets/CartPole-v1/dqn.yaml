algo: {hidden: [64, 64], batch_size: 128, lr: 1e-3, anneal_lr: true, updates_per_step: 0.5, target_every: 100}
replay: {n_step: 5}
