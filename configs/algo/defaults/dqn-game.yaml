# Over dqn.yaml for self-play, where only some of the environments play against the pool.
actors:
  envs: 8
  steps: 16
