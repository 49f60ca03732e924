"""The arrays that users pass, as tensors or as NumPy arrays, copied only where they must be."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from lista._core.devices import Device

_FLOAT_TYPES = {2: torch.float16, 4: torch.float32}


class LazyRows:
    """A matrix that is read, or computed, only for the rows asked for."""

    ndim = 2

    def __init__(self, read: Callable[[Any], np.ndarray], n_rows: int) -> None:
        self._read, first = read, read(slice(0, 1))
        self.shape, self.dtype = (n_rows, first.shape[1]), first.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self._read(rows)


Rows = np.ndarray | Tensor | LazyRows  # of a real type, and never written to
ArrayLike = npt.ArrayLike | Rows


def float_type(rows: Rows) -> torch.dtype:
    """The type of results for this input: its own, or float64 for integers."""
    if isinstance(rows, Tensor):
        return rows.dtype if rows.is_floating_point() else torch.float64
    size = rows.dtype.itemsize if rows.dtype.kind == "f" else 8
    return _FLOAT_TYPES.get(size, torch.float64)


def to_tensor(rows: Rows, dtype: torch.dtype | None = None, device: Device = None) -> Tensor:
    """A tensor that may share memory with `rows`, so it must not be written to."""
    if not isinstance(rows, Tensor):
        # torch takes no read-only, reversed, byte-swapped or extended-precision arrays.
        native = np.float64 if rows.dtype.itemsize > 8 else rows.dtype.newbyteorder("=")
        rows = np.require(rows, native, ["C", "W", "A", "E"])
        rows = torch.from_numpy(rows if min(rows.strides, default=0) >= 0 else rows.copy())
    return rows.to(device=device).to(dtype=dtype)


def to_numpy(rows: Rows, dtype: Any) -> np.ndarray:
    """Writable and contiguous, by a copy if need be: the one array type that the kernels take."""
    if isinstance(rows, Tensor):
        rows = (rows.float() if rows.dtype is torch.bfloat16 else rows).numpy(force=True)
    array = np.asarray(rows, dtype, order="C")
    return array if array.flags.behaved else array.copy()
