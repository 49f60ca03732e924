"""Arrays in, arrays out: numba (`cpu`), Triton (`gpu`) and the torch `reference` for both."""

import os

FIRST_PROCESS = os.getpid()  # any other is a fork of it
