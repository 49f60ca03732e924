"""Arrays in, arrays out: numba (`cpu`), Triton (`gpu`) and the torch `reference` for both."""
