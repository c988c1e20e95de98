# @package algo
name: iql
