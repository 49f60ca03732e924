"""Refuse a job that cannot fit in memory, before an allocator fails or the system kills it."""

import os
from contextlib import suppress
from pathlib import Path

import torch

from lista._core.errors import InputError

ALWAYS_FITS = 2**28  # bytes, under which asking the system would only cost time
CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def capacity(device: torch.device | None = None) -> float:
    """The most bytes that this process could ever hold there; infinite if the system won't say."""
    if device is not None and device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [float("inf")]
    with suppress(ImportError, ValueError, OSError):  # Windows has neither
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += [
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)
        ]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # "max" means that there is none
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def free_on_card(device: torch.device) -> int:
    """The bytes that nothing holds, and those that torch keeps for its next tensors."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def require_room(size: float, job: str, remedy: str, device: torch.device | None = None) -> None:
    """`size` is in bytes; `remedy` names the option to change."""
    if size > ALWAYS_FITS and size > (limit := capacity(device)):
        raise InputError(
            f"{job} needs about {size / 1e9:,.1f} GB of memory, "
            f"but there are {limit / 1e9:,.1f} GB: {remedy}"
        )
