"""Two small environments that show hindsight goals and vector rewards."""

import gymnasium as gym

gym.register("rlrun/BitFlip-v0", "rlrun.envs.bundled.bit_flip:BitFlip")
gym.register("rlrun/Fruit-v0", "rlrun.envs.bundled.fruit:Fruit", max_episode_steps=300)
