# Over all defaults and presets when env_exclusive is on.
actors:
  count: 1
  envs: 1
