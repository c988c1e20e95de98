# @package algo
name: pqn
