# Over all presets when algo.recurrent is on. The steps of a sequence are alike, so a batch needs
# more of them, and there are fewer batches in return.
algo:
  batch_size: 256
  updates_per_step: 0.5
  prev_actions: 1
