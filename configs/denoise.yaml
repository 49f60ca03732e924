defaults:
  - denoise_schema
  - command
  - _self_

model: null # a run folder, or its denoiser.safetensors
input: null # an image, or a folder or zip of them
output: null # a file, or a folder
sigma: null # the noise's deviation, as 0.1 or 25/255; null estimates it for each image
overwrite: false
device: auto
