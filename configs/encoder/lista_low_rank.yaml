arch: lista_low_rank
options:
  rank: null
