# @package _global_
defaults:
  - override /encoder: lfista
