# @package algo
name: td3
