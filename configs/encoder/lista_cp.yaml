arch: lista_cp
options:
  support: 0.0 # above 0 it is LISTA-CPSS
