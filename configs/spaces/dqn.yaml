algo.target_every: tag(log,interval(10,1000))
algo.epsilon: tag(log,interval(0.01,0.3))
algo.epsilon_fraction: tag(log,interval(0.03,0.6))
algo.lr_schedule: constant,linear
replay.n_step: 1,2,3,5,10,20
