defaults:
  - td3-memory@_here_
