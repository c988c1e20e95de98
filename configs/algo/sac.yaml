# @package algo
name: sac
