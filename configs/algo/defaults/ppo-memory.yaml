# Over ppo.yaml when algo.recurrent is on. A minibatch should hold several whole sequences.
algo:
  batch_size: 256
  epochs: 6
  lr: 2e-3
actors:
  steps: 32
  lag: 0
