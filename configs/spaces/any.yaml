# What `rlrun tune` searches if it is given no range. An algorithm's own file goes over this one,
# and drops a key with null. None of these keys changes the compiled update.
algo.lr: tag(log,interval(1e-4,1e-2))
algo.gamma: 0.9,0.95,0.98,0.99,0.995,0.999
