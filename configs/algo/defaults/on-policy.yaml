# The rounds of every on-policy algorithm, a user's too.
actors:
  count: 2
  envs: 8
  steps: 128
