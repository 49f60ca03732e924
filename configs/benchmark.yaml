defaults:
  - benchmark_schema
  - command
  - _self_

only: null # a list of sections, as in [teacher,encoders]; null runs all
berkeley: null # the BSDS500 image folder, with train/ and val/
yale: null # the CroppedYale folder
mnist: null # torchvision's root for MNIST
output: null # the folder for tables and plots; null makes one under outputs/
page: null # a Markdown page whose marked tables are rewritten, as docs/benchmarks.md is
device: auto
