# For self-play, with any algorithm. Games are short, and a share of wins needs many.
eval:
  episodes: 100
  envs: 20
  every: 50_000
