"""What the simulated machine has, and the one gate through which all of its work passes."""

import json
import os
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

HOST = -1  # a place is this, a card's index, or ANYWHERE
ANYWHERE = -2  # made by C++ outside any Python call, as DDP's buckets are

# By capability, for a T4, A100, A10, L4 and H100: multiprocessors, and a block's shared bytes.
CARDS = {
    (7, 5): (40, 65_536),
    (8, 0): (108, 166_912),
    (8, 6): (72, 101_376),
    (8, 9): (58, 101_376),
    (9, 0): (132, 232_448),
}


@dataclass
class Machine:
    kind: str = "cuda"  # or "mps"
    cards: int = 1
    memory: float = 80e9  # bytes on each card
    capability: tuple[int, int] = (8, 0)
    broken: bool = False  # as when torch was built without this card: every kernel fails
    finds_races: bool = True  # large launches run sooner without
    current_card: int = 0
    place_of_new_tensors: int = ANYWHERE


machine = Machine()


@contextmanager
def changed(**settings):
    before = {name: getattr(machine, name) for name in settings}
    vars(machine).update(settings)
    try:
        yield machine
    finally:
        vars(machine).update(before)


def settings_from_environment():
    """For a subprocess: SIMULATED_GPU='{"memory": 4e9, "cards": 2}'."""
    return json.loads(os.environ.get("SIMULATED_GPU", "{}"))


class Event(NamedTuple):
    """`function(*args, **kwargs)` does the bare work: it neither counts nor marks its result."""

    kind: str  # "operation" (ATen's), "launch" (Triton's), "copy" (between places) or "wait"
    name: str
    function: Callable | None = None
    args: tuple = ()
    kwargs: dict | None = None


_hooks = []


@contextmanager
def hooked(hook):
    """Calls `hook(event, proceed)` for each event; `proceed()` does and counts it."""
    _hooks.append(hook)
    try:
        yield
    finally:
        _hooks.remove(hook)


def submit(event, proceed):
    if machine.broken and event.kind in ("operation", "launch"):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    for hook in _hooks:
        proceed = partial(hook, event, proceed)
    return proceed()


@contextmanager
def unwatched():
    """Within this, tensors are the CPU tensors that they really are."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
