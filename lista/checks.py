"""Checks of users' arrays and options, made before any long work."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista.errors import InputError

ArrayLike = Any  # a tensor, or whatever `numpy.asarray` takes
Rows = Any  # a NumPy array, a tensor or LazyRows, of a real type, never written to
Device = torch.device | str | None

CPU = torch.device("cpu")
_FLOAT_TYPES = {2: torch.float16, 4: torch.float32}
_SCAN_ENTRIES = 2**20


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


def as_real(value: ArrayLike, name: str) -> Rows:
    """View `value` as real numbers, without a copy: as NumPy wherever NumPy can hold it."""
    if isinstance(value, Tensor):
        if value.is_complex():
            raise InputError(f"{name} holds complex numbers; only real ones are supported")
        if value.layout is not torch.strided:
            value = value.to_dense()
        if not value.is_cpu or value.dtype is torch.bfloat16:
            return value.detach()
        return value.numpy(force=True)
    if type(value) not in (np.ndarray, LazyRows):
        if hasattr(value, "toarray"):
            raise InputError(f"{name} is a sparse matrix; pass {name}.toarray()")
        if np.ma.is_masked(value):
            raise InputError(f"{name} is a masked array; pass its data, and the mask as mask=")
        try:
            value = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{name} is not an array of numbers: {error}") from None
    if value.dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers; only real ones are supported")
    if value.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold numbers, not {value.dtype}")
    return value


def as_matrix(value: ArrayLike, name: str, axes: str = "n_samples, n_features") -> Rows:
    """`as_real`, for a non-empty matrix."""
    matrix = as_real(value, name)
    if matrix.ndim != 2:
        raise InputError(f"{name} must have the shape ({axes}), not {tuple(matrix.shape)}")
    if 0 in matrix.shape:
        raise InputError(f"{name} is empty: its shape is {tuple(matrix.shape)}")
    return matrix


def as_signals(value: ArrayLike, name: str = "x") -> Rows:
    """`as_matrix`, with every entry finite."""
    matrix = as_matrix(value, name)
    require_finite(matrix, name)
    return matrix


def require_finite(matrix: Rows, name: str, mask: Rows | None = None) -> None:
    """Refuse NaN and infinity, other than where `mask` is false."""
    step = max(1, _SCAN_ENTRIES // matrix.shape[1])
    for start in range(0, len(matrix), step):
        part = matrix[start : start + step]
        good = part.isfinite() if isinstance(part, Tensor) else np.isfinite(part)
        if mask is not None:
            good = to_tensor(good) | ~to_tensor(mask[start : start + step], None, device_of(part))
        if not good.all():
            row, column = (~torch.as_tensor(good)).nonzero()[0].tolist()
            raise InputError(f"{name} holds NaN or infinity at row {start + row}, column {column}")


def require_features(signals: Rows, n_features: int, name: str = "x") -> None:
    if signals.ndim == 0 or signals.shape[-1] != n_features:
        raise InputError(
            f"{name} has the shape {tuple(signals.shape)}, but the dictionary's atoms have "
            f"{n_features} features: the shapes are (n_samples, n_features) for signals and "
            "(n_atoms, n_features) for the dictionary"
        )


def float_type(rows: Rows) -> torch.dtype:
    """The type of results for this input: its own, or float64 for integers."""
    if isinstance(rows, Tensor):
        return rows.dtype if rows.is_floating_point() else torch.float64
    size = rows.dtype.itemsize if rows.dtype.kind == "f" else 8
    return _FLOAT_TYPES.get(size, torch.float64)


def device_of(rows: Rows) -> torch.device:
    return rows.device if isinstance(rows, Tensor) else CPU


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


def number(value: Any, name: str, *, zero: bool = False) -> float:
    """A finite number that is positive or, with `zero`, not negative."""
    if type(value) is not float:
        if isinstance(value, Tensor | np.ndarray) and value.ndim == 0:
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise InputError(f"{name} must be a real number, not {value!r}")
    if not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        sign = "not negative" if zero else "positive"
        raise InputError(f"{name} must be finite and {sign}, not {value}")
    return float(value)


def count(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def choice(value: Any, name: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(options)}; not {value!r}")
    return value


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
