arch: adaptive
