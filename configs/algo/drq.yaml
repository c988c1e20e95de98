# @package algo
name: drq
