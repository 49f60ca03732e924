# @package _global_
# Measurements of planted sparse codes. The encoder is trained to find the codes themselves.
data:
  source: recovery

encoder:
  depth: 15
