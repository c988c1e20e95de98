# Over all presets when algo.recurrent is on, so that a batch has several sequences.
algo:
  batch_size: 128
  prev_actions: 1
