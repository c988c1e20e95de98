# Over sac.yaml when algo.recurrent is on, as in the general recipe.
algo:
  predict_change: false
