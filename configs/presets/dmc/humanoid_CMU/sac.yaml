defaults:
  - /presets/dmc/humanoid/sac@_global_
