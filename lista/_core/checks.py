"""Checks of users' arrays and options, made before any long work."""

import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista._core.chunks import GPU_SLAB, STREAMED, chunks
from lista._core.conversion import LazyRows, Rows, float_type, to_tensor
from lista._core.devices import device_of
from lista._core.errors import InputError


def as_real(value: Any, name: str) -> Rows:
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


def as_tensor(value: Any, name: str, floats: bool = False) -> Tensor:
    """`as_real`, as a tensor that keeps its gradients and layout; if `floats`, of `float_type`."""
    if not isinstance(value, Tensor) or value.is_complex():
        value = to_tensor(as_real(value, name))
    return value.to(float_type(value)) if floats else value


def as_matrix(value: object, name: str, axes: str = "n_samples, n_features") -> Rows:
    """`as_real`, for a non-empty matrix."""
    matrix = as_real(value, name)
    if matrix.ndim != 2:
        raise InputError(f"{name} must have the shape ({axes}), not {tuple(matrix.shape)}")
    if 0 in matrix.shape:
        raise InputError(f"{name} is empty: its shape is {tuple(matrix.shape)}")
    return matrix


def as_signals(value: object, name: str = "x") -> Rows:
    """`as_matrix`, with every entry finite."""
    matrix = as_matrix(value, name)
    require_finite(matrix, name)
    return matrix


def require_finite(matrix: Rows, name: str, mask: Rows | None = None) -> None:
    """Refuse NaN and infinity, other than where `mask` is false."""
    entries = GPU_SLAB if isinstance(matrix, Tensor) and matrix.is_cuda else STREAMED
    for rows in chunks(len(matrix), matrix.shape[1], entries):
        part = matrix[rows]
        good = part.isfinite() if isinstance(part, Tensor) else np.isfinite(part)
        if mask is not None:
            good = to_tensor(good) | ~to_tensor(mask[rows], None, device_of(part))
        if not (good.all() if isinstance(good, Tensor) else np.count_nonzero(good) == good.size):
            row, column = (~torch.as_tensor(good)).nonzero()[0].tolist()
            place = f"row {rows.start + row}, column {column}"
            raise InputError(f"{name} holds NaN or infinity at {place}")


def require_features(signals: Rows, n_features: int, name: str = "x") -> None:
    if signals.ndim == 0 or signals.shape[-1] != n_features:
        raise InputError(
            f"{name} has the shape {tuple(signals.shape)}, but the dictionary's atoms have "
            f"{n_features} features: the shapes are (n_samples, n_features) for signals and "
            "(n_atoms, n_features) for the dictionary"
        )


def number(value: Any, name: str, *, zero: bool = False) -> float:
    """A finite number that is positive or, with `zero`, not negative."""
    if type(value) is not float:
        if isinstance(value, Tensor | np.ndarray) and value.ndim == 0:
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise InputError(f"{name} must be a real number, not {value!r}")
    if not 0 <= value < math.inf or (value == 0 and not zero):
        sign = "not negative" if zero else "positive"
        raise InputError(f"{name} must be finite and {sign}, not {value}")
    return float(value)


def for_each_row(value: Any, name: str, leading: tuple[int, ...]) -> float | Tensor:
    """A finite number that is not negative, or a float64 column of them, one for each row."""
    if isinstance(value, float | int | str) or not (given := as_real(value, name)).ndim:
        return number(value, name, zero=True)
    column = to_tensor(given, torch.float64)
    if column.ndim == len(leading) + 1 and column.shape[-1] == 1:
        column = column[..., 0]
    if not (column.isfinite() & (column >= 0)).all():
        raise InputError(f"{name} must be finite and not negative in every row")
    return broadcast(column, leading, name, "a number, or one for each row").reshape(-1, 1)


def broadcast(values: Tensor, shape: tuple[int, ...], name: str, wanted: str) -> Tensor:
    try:
        return values.expand(shape)
    except RuntimeError:
        found = tuple(values.shape)
        raise InputError(f"{name} must be {wanted}, of the shape {shape}, not {found}") from None


def count(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def counts(value: Any, name: str, length: int) -> tuple[int, ...]:
    """A `count` for each of `length` axes, from that many or from one for all."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * length
    if len(values) != length:
        raise InputError(f"{name} must be a whole number, or {length} of them; not {value!r}")
    return tuple(count(part, name) for part in values)


def choice(value: Any, name: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(options)}; not {value!r}")
    return value
