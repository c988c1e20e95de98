# @package algo
name: ppo
