# Over sac.yaml with preset=thorough, whose further updates can each be smaller.
algo:
  lr: 1e-3
