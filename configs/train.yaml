defaults:
  - train_schema
  - command
  - _self_
  - data: digits
  - encoder: default

seed: 0
device: auto
resume: null # a run folder to continue
# Where the teacher's codes are kept; null keeps them only until the run ends. auto is a folder in
# outputs/ or in a sweep's folder, for the runs there, and otherwise null.
cache: auto

alpha: null # null chooses it from the training rows
positive: false
l2: 0.0

data:
  path: null
  test_share: 0.2 # held out, where the data set has no split of its own
  center: false # remove each row's mean
  norm: none # none, unit or std
  patch_size: 10
  n_patches: 60000
  corruption: 0.0 # share of random pixels in the held-out images
  occlusion: 0.0 # share of each held-out image under a square picture

dictionary:
  path: null # your own atoms, in place of learned ones
  variable: null # which array of a .mat or .npz file holds them
  samples: null # whether the atoms are its rows or its columns
  n_atoms: null # null: two a feature, up to 512; with labels, the samples themselves
  steps: 200

encoder:
  arch: null
  depth: null
  options: {}

training:
  target: teacher # or objective
  steps: null # null sets it from the sizes
  batch_size: 256
  max_rows: 200000 # drawn at random; null takes every row

classifier:
  coder: learned # or exact, which trains no network
  contrast: null # take the lighting out of images; null lets cross-validation decide
  features: null
  n_components: null
  robust: false
  blocks: null
  false_reject_rate: 0.05
  max_samples: null # drawn at random from each class; null takes all, and refuses over 100,000

denoiser: # for +experiment=denoise
  sigma: 25/255 # the noise's deviation, or a range such as [15/255,50/255]
  colour: false

recovery: # for +experiment=recovery, on dictionary.n_atoms Gaussian atoms or on dictionary.path
  noise: 0.0 # its deviation over the signals': 0.01 is an SNR of 40 dB
  active: 0.1 # the chance that an atom is in a code
  n_features: 250 # of the Gaussian atoms
  n_signals: 30000 # to train on

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S_%f}
  help:
    template: |
      Choose as +experiment=lista, data=files or encoder=lfista:

      $APP_CONFIG_GROUPS
      Set any of these as name=value, for instance encoder.depth=3. --multirun sweeps over a,b,c.

      $CONFIG
