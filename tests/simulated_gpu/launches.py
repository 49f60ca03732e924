"""Run each Triton launch from its PTX, in place of the driver."""

import functools
from unittest.mock import patch

import torch
import triton
from triton.runtime.jit import JITFunction

from tests.simulated_gpu import ptx
from tests.simulated_gpu.compiling import compile_launch, resources
from tests.simulated_gpu.counts import count_operation
from tests.simulated_gpu.machine import CARDS, Event, machine, submit, unwatched
from tests.simulated_gpu.placement import place_of, tensors_in


def intercepted():
    return patch.object(JITFunction, "run", _launch)


def _launch(kernel, *args, grid, warmup, **kwargs):
    if {place_of(tensor) for tensor in tensors_in((args, kwargs))} - {machine.current_card}:
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    name, run = kernel.fn.__name__, functools.partial(run_kernel, kernel, grid)
    event = Event("launch", name, run, args, kwargs)
    submit(event, lambda: count_operation(name, **run(*args, **kwargs)))


def compiled_for(event, capability):
    """The launch that a hook was shown, compiled for any card."""
    return compile_launch(event.function.args[0], event.args, event.kwargs, capability)


def resources_by_card(event):
    return {capability: resources(compiled_for(event, capability)) for capability in CARDS}


def run_kernel(kernel, grid, *args, **kwargs):
    """Returns what the kernel cost."""
    compiled = compile_launch(kernel, args, kwargs, machine.capability)
    shared_limit = torch.cuda.get_device_properties().shared_memory_per_block_optin
    if compiled.metadata.shared > shared_limit:
        raise triton.OutOfResources(compiled.metadata.shared, shared_limit, "shared memory")
    if "wgmma" in compiled.asm["ptx"]:  # Hopper's products are not modelled, so Ampere's are run
        compiled = compile_launch(kernel, args, kwargs, (8, 0))
    given = {param.name: param.default for param in kernel.params}
    given |= dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    kinds = compiled.src.signature
    arguments = [(given[name], kind) for name, kind in kinds.items() if kind != "constexpr"]
    program = _decoded(compiled.asm["ptx"], 32 * compiled.metadata.num_warps)
    with unwatched():
        grid = grid(given) if callable(grid) else grid
        return ptx.run(program, grid, arguments, compiled.metadata.shared, machine.finds_races)


_decoded = functools.cache(ptx.decode)
