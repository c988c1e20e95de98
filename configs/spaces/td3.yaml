algo.tau: tag(log,interval(0.003,0.1))
replay.n_step: 1,2,3,5,10
algo.noise_std: tag(log,interval(0.05,0.8))
algo.target_noise: 0,0.1,0.2,0.4
