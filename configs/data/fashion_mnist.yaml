# @package _global_
# Through torchvision, which downloads it to data.path if it is not there.
data:
  source: fashion_mnist
  path: data
