log:
  info: {velocity_error: last, fell: last}
actors:
  count: 1
  envs: 128
  steps: 16
eval:
  every: 0
checkpoint:
  every: 500_000
gif:
  every: 0
  seconds: 4
