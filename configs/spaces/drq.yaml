algo.lr: tag(log,interval(5e-5,3e-3))
algo.tau: tag(log,interval(0.003,0.1))
replay.n_step: 1,2,3,5,10
algo.noise_fraction: tag(log,interval(0.05,1))
