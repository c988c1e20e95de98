algo.log_std: interval(-2,0.5)
