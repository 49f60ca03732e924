# @package _global_
defaults:
  - override /data: yaleb_lighting

data:
  corruption: 0.7
classifier:
  robust: true
