# Over sac.yaml for one or two actions and episodes of more than 500 steps, where holding a random
# course can reach a distant reward. A body with many joints only learns more slowly from that.
algo:
  warmup_steps: 5000  # Several whole episodes.
explore:
  noise: pink
