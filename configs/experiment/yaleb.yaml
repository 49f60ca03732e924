# @package _global_
defaults:
  - override /data: yaleb

classifier:
  features: laplacianfaces
