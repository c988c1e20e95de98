# @package algo
name: ddpg
