"""Two small environments that show hindsight goals and vector rewards, and a walking robot."""

import gymnasium as gym

gym.register("rlrun/BitFlip-v0", "rlrun.envs.bundled.bit_flip:BitFlip")
gym.register("rlrun/Fruit-v0", "rlrun.envs.bundled.fruit:Fruit", max_episode_steps=300)
gym.register("rlrun/Go1Walk-v0", vector_entry_point="rlrun.envs.bundled.go1:Go1Walk")
