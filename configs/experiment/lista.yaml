# @package _global_
defaults:
  - override /encoder: lista
