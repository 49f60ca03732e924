arch: step_lista
