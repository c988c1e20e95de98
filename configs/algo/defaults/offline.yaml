# With offline=true, an environment is made only if one is named.
env: none
explore:
  noise: white
  bonus: 0
