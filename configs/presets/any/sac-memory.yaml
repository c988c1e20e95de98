# Over sac.yaml when algo.recurrent is on. The critics' inputs are then learned, and keep changing.
algo:
  critic_hidden: null
  predict_change: false
