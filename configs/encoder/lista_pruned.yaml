arch: lista_pruned
options:
  density: 0.2
