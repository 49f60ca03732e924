# @package _global_
# Trains a denoiser on the clean photographs at data.path, or on the two that ship with scikit-learn.
data:
  source: photographs

training:
  batch_size: 16
