defaults:
  - encode_schema
  - command
  - _self_

model: null # a run folder, or its encoder.safetensors
input: null
output: null # .npy (dense), .npz (SciPy CSR) or .csv
tol: null # refine the learned codes with the teacher, to this relative gap
overwrite: false
device: auto
