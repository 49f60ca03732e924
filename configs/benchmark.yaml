defaults:
  - benchmark_schema
  - command
  - _self_

only: null # a list of sections, as in [teacher,encoders]; null runs all
berkeley: null # the BSDS500 image folder, with train/ and val/
yale: null # the CroppedYale folder
mnist: null # torchvision's root for MNIST
page: null # rewrite the marked tables of this Markdown page; null starts one under outputs/
device: auto
