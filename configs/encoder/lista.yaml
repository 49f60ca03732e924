arch: lista
