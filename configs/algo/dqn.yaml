# @package algo
name: dqn
