"""A simulated GPU, so that code written for one is tested and counted on any machine.

    with simulated_gpu(memory=4e9), counting() as counts:
        lista.solve(x, atoms, 0.1, device="cuda")

    pytest -p tests.simulated_gpu.plugin -m cuda
    python -m tests.simulated_gpu scripts/train.py device=cuda

Its tensors are CPU tensors whose storage is marked with a card. It refuses what CUDA refuses, and
runs each Triton kernel from the PTX that Triton compiles for it. It is not hardware: it models
neither speed, streams, NCCL, the caching allocator, nor the rounding of CUDA's libraries.
"""

from tests.simulated_gpu.counts import Counts, counting
from tests.simulated_gpu.machine import Event, hooked
from tests.simulated_gpu.ptx import KernelFault
from tests.simulated_gpu.runtime import simulated_gpu

__all__ = ["Counts", "Event", "KernelFault", "counting", "hooked", "simulated_gpu"]
