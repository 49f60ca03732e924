"""Run PTX on the CPU, with the checks that Triton's interpreter cannot make.

It reports a race (two threads touch one cell, one writing, with no barrier between), an access
that is out of bounds or misaligned, and threads that part ways before a barrier or a shuffle.
"""

from tests.simulated_gpu.ptx.decoder import decode
from tests.simulated_gpu.ptx.grid import run
from tests.simulated_gpu.ptx.steps import KernelFault

__all__ = ["KernelFault", "decode", "run"]
