arch: tied_lista
