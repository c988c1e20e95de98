algo.expectile: interval(0.5,0.95)
algo.beta: tag(log,interval(1,300))
