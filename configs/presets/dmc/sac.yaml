# The recipe, for tasks that never terminate. Where there is no fall to foresee, one wide critic and
# a shorter horizon learn sooner.
defaults:
  - /presets/any/sac@_global_
  - _self_
algo:
  hidden: [128]
  critics: 1
  critic_hidden: [512]
  gamma: 0.98
  value_lr_share: 0.1  # Its short steps differ little in value, and the full rate would blur that.
