# @package _global_
# scikit-learn's 1,797 digits of 8x8 pixels, with 30 learned atoms a class.
data:
  source: digits
dictionary:
  n_atoms: 300
training:
  steps: 1500
