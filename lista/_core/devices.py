"""Where to compute."""

import functools
import logging
import math
from collections.abc import Callable

import torch
from torch import Tensor

from lista._core.errors import InputError

Device = torch.device | str | None
CPU = torch.device("cpu")
# Rows * atoms * features: a thousand patches, which a CPU codes in a few milliseconds.
SMALLEST_GPU_WORK = 2**24


def device_of(rows: object) -> torch.device:
    return rows.device if isinstance(rows, Tensor) else CPU


def resolve_device(
    requested: Device, home: torch.device = CPU, work: float = math.inf
) -> torch.device:
    """Where to compute on data that is at `home`, which is the answer for None.

    "auto" takes a card that works, if the data is there or `work`, rows * atoms * features,
    repays going there.
    """
    if requested == "auto":
        if home.type == "cuda":
            return home
        return usable(_current_card()) if wants_card(work) else CPU
    try:
        device = home if requested is None else torch.device(requested)
    except (RuntimeError, TypeError):
        raise InputError(f"device must be auto, cpu or cuda[:N], not {requested!r}") from None
    if device.type != "cuda":  # certificates need float64, which Apple's GPUs lack
        return CPU if device.type in ("cpu", "mps") else device
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= found:
        raise InputError(
            f"device={device} was asked for, but torch finds {found or 'no'} CUDA devices"
        )
    _probe(device := device if device.index is not None else _current_card())
    return device


def wants_card(work: float) -> bool:
    return work >= SMALLEST_GPU_WORK and torch.cuda.is_available()


def _current_card() -> torch.device:
    """Without starting CUDA, which may be what fails."""
    return torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_initialized() else 0)


@functools.cache
def _probe(card: torch.device) -> None:
    """`is_available` is true even of a card that torch has no kernels for, so run two."""
    try:
        ones = torch.ones(2, 2, device=card)
        (ones @ ones).cpu()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"torch {torch.__version__} cannot run on {card}: {cause}") from None


@functools.cache
def usable(card: torch.device) -> torch.device:
    """The card or, with one notice, the CPU."""
    try:
        _probe(card)
    except InputError as error:
        logging.getLogger("lista").warning("The CPU takes over, since %s", error)
        return CPU
    return card


def ignores_default_device[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For an entry point: within it, a tensor that names no device is made on the CPU."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        # A default device is a function mode, and one of those slows every call to torch.
        if not torch._C._len_torch_function_stack() or torch.get_default_device() == CPU:
            return function(*args, **kwargs)
        with CPU:
            return function(*args, **kwargs)

    return wrapped
