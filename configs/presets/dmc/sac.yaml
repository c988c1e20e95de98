# The general recipe, for tasks that never terminate and whose steps are each two of the simulator's.
defaults:
  - /presets/any/sac@_global_
  - _self_
algo:
  hidden: [128]
  critic_hidden: [512]
  critics: 1  # The lower of two can keep a sparse task from being learned.
  gamma: 0.98
explore:
  bonus: auto
