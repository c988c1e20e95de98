algo.q_lambda: interval(0.3,0.95)
algo.epsilon: tag(log,interval(0.005,0.3))
algo.epsilon_fraction: tag(log,interval(0.03,0.6))
algo.epochs: 1,2,4,8
