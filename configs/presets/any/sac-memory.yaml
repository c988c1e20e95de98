# Over sac.yaml when algo.recurrent is on. The critics' inputs are then learned, and keep changing.
algo:
  hidden: [256]
  critic_hidden: null
  predict_change: false
  value_lr_share: 1
