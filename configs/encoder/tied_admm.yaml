arch: tied_admm
