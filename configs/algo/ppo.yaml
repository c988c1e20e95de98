name: ppo
