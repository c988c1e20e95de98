defaults:
  - bc-memory@_here_
