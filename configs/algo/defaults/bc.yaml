algo:
  grids: true
