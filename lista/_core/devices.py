"""Where to compute."""

import torch
from torch import Tensor

from lista._core.errors import InputError

Device = torch.device | str | None
CPU = torch.device("cpu")


def device_of(rows: object) -> torch.device:
    return rows.device if isinstance(rows, Tensor) else CPU


def resolve_device(requested: Device, default: torch.device = CPU) -> torch.device:
    """Where to compute: `default` for None, and for "auto" CUDA if there is any."""
    if requested == "auto":
        requested = "cuda" if torch.cuda.is_available() else "cpu"
    if requested is None:
        device = default
    else:
        try:
            device = torch.device(requested)
        except (RuntimeError, TypeError):
            raise InputError(f"device must be auto, cpu or cuda[:N], not {requested!r}") from None
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count() or not torch.cuda.is_available():
            found = torch.cuda.device_count() if torch.cuda.is_available() else "no"
            raise InputError(f"device={device} was asked for, but torch finds {found} CUDA devices")
        return device if device.index is not None else torch.device(torch.cuda.current_device())
    # Certificates need float64, which Apple's GPUs lack.
    return CPU if device.type in ("cpu", "mps") else device
