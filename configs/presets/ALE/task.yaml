reward_clip: 1
obs:
  atari: true
  frame_stack: 4
actors:
  vectorize: auto
  reset_every: 27_000
eval:
  epsilon: 0.01  # A greedy player may never launch Breakout's ball.
  max_steps: 27_000
