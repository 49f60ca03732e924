"""Switch the simulated machine on: answer for `torch.cuda`, and watch torch and Triton."""

import importlib
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch

from tests.simulated_gpu.calls import Calls
from tests.simulated_gpu.counts import LIBRARY, live_bytes, wait
from tests.simulated_gpu.graphs import streams_and_graphs
from tests.simulated_gpu.machine import CARDS, Machine, changed, machine
from tests.simulated_gpu.operations import Operations
from tests.simulated_gpu.placement import free_bytes, place_named, place_of

BUILT_FOR = ["sm_75", "sm_80", "sm_86", "sm_90"]


@contextmanager
def simulated_gpu(**settings):
    """The settings are `Machine`'s fields. Within another such block, it only changes them."""
    with ExitStack() as stack:
        stack.enter_context(changed(**{"current_card": 0} | settings))
        if not any(isinstance(mode, Calls) for mode in _function_modes()):
            _install(stack)
        yield machine


@contextmanager
def tf32_products():
    """As a user may ask for, on any card."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before


def _function_modes():
    return torch.overrides._get_current_function_mode_stack()


def _install(stack):
    importlib.import_module("torch._dynamo")  # optimisers import it late, and it asks the real card
    stack.enter_context(patch.multiple(torch.cuda, **_cuda_answers()))
    for owner, name, value in [
        (torch.backends.mps, "is_available", lambda: machine.kind == "mps"),
        (torch.accelerator, "current_accelerator", lambda check_available=False: None),
        (torch.distributed, "init_process_group", _over_gloo(torch.distributed.init_process_group)),
        (torch.distributed, "new_group", _over_gloo(torch.distributed.new_group)),
        (torch._C, "_len_torch_dispatch_stack", _hiding(torch._C._len_torch_dispatch_stack)),
    ]:
        stack.enter_context(patch.object(owner, name, value))
    if importlib.util.find_spec("triton"):
        stack.enter_context(importlib.import_module("tests.simulated_gpu.launches").intercepted())
    stack.enter_context(streams_and_graphs())
    stack.enter_context(Calls())
    stack.enter_context(Operations())


def _card(device=None):
    return place_named("cuda" if device is None else device)


def _properties(device=None):
    _card(device)
    major, minor = machine.capability
    processors, shared = CARDS.get((major, minor), CARDS[Machine.capability])
    return SimpleNamespace(
        name="simulated GPU",
        major=major,
        minor=minor,
        total_memory=int(machine.memory),
        multi_processor_count=processors,
        shared_memory_per_block_optin=shared,
    )


def _on_card(place):
    return changed(current_card=place) if place >= 0 else nullcontext()


class _DeviceGuard(ExitStack):
    def __init__(self, device):
        super().__init__()
        self.place = place_of(device) if isinstance(device, torch.Tensor) else _card(device)

    def __enter__(self):
        self.enter_context(_on_card(self.place))


def _cuda_answers():
    return {
        "is_available": lambda: machine.kind == "cuda" and machine.cards > 0,
        "device_count": lambda: machine.cards if machine.kind == "cuda" else 0,
        "current_device": lambda: machine.current_card,
        "set_device": lambda device: setattr(machine, "current_card", _card(device)),
        "device": _DeviceGuard,
        "device_of": _DeviceGuard,
        "synchronize": lambda device=None: wait("synchronize"),
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: _properties(device).name,
        "get_device_capability": lambda device=None: tuple(machine.capability),
        "get_arch_list": lambda: BUILT_FOR,
        "is_bf16_supported": lambda including_emulation=True: (
            including_emulation or machine.capability[0] >= 8
        ),
        "is_initialized": lambda: machine.kind == "cuda" and machine.cards > 0,
        "mem_get_info": lambda device=None: (free_bytes(_card(device)), int(machine.memory)),
        "memory_allocated": lambda device=None: live_bytes[_card(device)],
        "memory_reserved": lambda device=None: live_bytes[_card(device)],
        "empty_cache": lambda: None,
        "manual_seed_all": lambda seed: None,
    }


def _over_gloo(init_process_group):
    def join(backend=None, device_id=None, **options):
        print(f"Simulated GPU: gloo stands in for {backend}", file=sys.stderr)
        return init_process_group(backend="gloo", **options)

    return join


def _hiding(count_modes):
    """The library leaves its fast path under a dispatch mode, so it must not see ours."""

    def count():
        return max(0, count_modes() - sys._getframe(1).f_code.co_filename.startswith(LIBRARY))

    return count
