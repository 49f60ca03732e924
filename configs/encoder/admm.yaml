arch: admm
