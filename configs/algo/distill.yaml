# @package algo
name: distill
