algo.gae_lambda: 0.8,0.9,0.95,0.98,1.0
algo.clip: interval(0.1,0.4)
algo.entropy_bonus: tag(log,interval(1e-5,0.05))
algo.epochs: 4,6,10,15,20
