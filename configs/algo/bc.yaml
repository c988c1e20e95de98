# @package algo
name: bc
