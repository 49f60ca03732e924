defaults:
  - classify_schema
  - command
  - _self_

model: null # a run folder, or its classifier.safetensors
input: null
output: null # a .csv file; null prints a table
explain: null # a folder for one picture a query, or a .png file for a single query
threshold: null # accept by this SCI alone; null takes the model's calibrated rule
coder: null # exact solves for every code; null takes the model's coder
overwrite: false
device: auto
