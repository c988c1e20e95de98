# With env_index_arg, each instance may take a port or a robot.
eval:
  envs: 1
