defaults:
  - sac-sequences@_here_
