# What all commands share. Hydra writes nothing itself, so it can overwrite nothing.
defaults:
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  job:
    chdir: false
  help:
    template: |
      Set any of these as name=value, for instance device=cpu.

      $CONFIG
