algo.tau: tag(log,interval(0.003,0.1))
replay.n_step: 1,2,3,5,10
algo.target_entropy: interval(-1.5,0.3)
