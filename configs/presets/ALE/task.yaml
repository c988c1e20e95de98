reward_clip: 1
obs:
  atari: true
  frame_stack: 4
eval:
  max_steps: 27_000
