# Short rounds, so that the teacher soon labels the states that the improved student reaches.
algo:
  lr: 2e-3
  epochs: 4
  batch_size: 128
actors:
  steps: 32
  lag: 0
