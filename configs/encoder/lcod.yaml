arch: lcod
