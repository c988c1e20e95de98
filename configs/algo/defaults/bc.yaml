algo:
  lr_schedule: cosine
  grids: true
