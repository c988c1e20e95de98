defaults:
  - /presets/any/sac-thorough@_global_
