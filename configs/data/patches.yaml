# @package _global_
# Patches of the photographs at data.path, or of the two that ship with scikit-learn.
data:
  source: patches
  center: true
  norm: std
alpha: 0.5
dictionary:
  n_atoms: 100
