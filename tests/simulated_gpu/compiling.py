"""Compile a Triton launch for a card that is not there, and read ptxas's report on it."""

import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.runtime.jit import JITFunction

from tests.simulated_gpu.machine import unwatched

_bind_and_compile = JITFunction.run


def compile_launch(kernel, args, kwargs, capability):
    """Triton's own path from arguments to a binary, so it specialises as it would on that card."""
    number = 10 * capability[0] + capability[1]
    driver = SimpleNamespace(
        get_current_device=lambda: f"simulated sm_{number}",  # the key of Triton's kernel cache
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", number, 32),
    )
    with patch.object(triton.runtime.driver, "_active", driver), unwatched():
        return _bind_and_compile(kernel, *args, grid=None, warmup=True, **kwargs)


class Resources(NamedTuple):
    registers: int  # for each thread
    spilled_bytes: int  # spills, and arrays that ptxas kept on the stack
    shared_bytes: int


def resources(compiled):
    ptx = compiled.asm["ptx"]
    target = re.search(r"\.target (\w+)", ptx)[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [
            get_ptxas(compiled.metadata.target.arch).path,
            "-v",
            f"--gpu-name={target}",
            "kernel.ptx",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    sizes = re.findall(r"(\d+) bytes (?:spill stores|stack frame)", done.stderr)
    registers = re.search(r"Used (\d+) registers", done.stderr)[1]
    return Resources(int(registers), max(map(int, sizes)), compiled.metadata.shared)
