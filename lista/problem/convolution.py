"""`lista.Convolution`, the operator that lays a few filters at every place of a signal."""

import functools
from collections.abc import Sequence
from math import prod
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, float_type, to_tensor
from lista._core.errors import InputError
from lista.problem.filtering import correlate, largest_gain, superpose
from lista.problem.operator import Operator

Shape = tuple[int, ...]


class Convolution:
    """A copy of some filters, as a dictionary of all their shifts. It goes to `lista.solve`.

    | Filters                | Signals        | Codes                  |
    | (K, w)                 | (..., T)       | (..., K, T / s)        |
    | (K, C, w) and `ndim=1` | (..., C, T)    | (..., K, T / s)        |
    | (K, h, w)              | (..., H, W)    | (..., K, H / s, W / s) |
    | (K, C, h, w)           | (..., C, H, W) | (..., K, H / s, W / s) |

    Sizes round up. With one channel, images may be (H, W), (N, H, W) or (N, 1, H, W), and 1-D
    signals likewise. The code at i lays its filter, unflipped, from the sample i * s - (w - s) // 2
    on, as `conv_transpose2d` does with that padding.

    Args:
        filters: Of any norm. Later edits do not reach the copy, though gradients reach `filters`.
        stride: The step s between a filter's places: a number, or one for each axis.
        padding: What overhangs the signal wraps around ("circular") or is dropped ("zeros").
        ndim: 1 for signals, 2 for images. Only filters of the shape (K, C, w) need it.

    >>> pulses = lista.Convolution([[1.0, 2.0, 1.0]])
    >>> codes = lista.solve([0.0, 2.0, 4.0, 2.0, 0.0, 0.0], pulses, alpha=6).codes
    >>> codes.tolist(), pulses.product(codes).tolist()
    ([[0.0, 0.0, 1.0, 0.0, 0.0, 0.0]], [0.0, 1.0, 2.0, 1.0, 0.0, 0.0])
    """

    def __init__(
        self,
        filters: ArrayLike,
        stride: int | Sequence[int] = 1,
        *,
        padding: str = "circular",
        ndim: int | None = None,
    ) -> None:
        given = checks.as_real(filters, "filters")
        self.ndim = min(given.ndim - 1, 2) if ndim is None else checks.count(ndim, "ndim")
        if self.ndim not in (1, 2) or given.ndim - self.ndim not in (1, 2) or 0 in given.shape:
            raise InputError(
                "filters must have the shape (K, w) or, with ndim=1, (K, C, w) for signals, and "
                f"(K, h, w) or (K, C, h, w) for images; not {tuple(given.shape)}"
                + ("" if ndim is None else f" with ndim={ndim}")
            )
        tracked = isinstance(filters, Tensor) and filters.requires_grad
        source = filters if isinstance(filters, Tensor) and tracked else to_tensor(given)
        with torch.inference_mode(False):
            self.filters = source.to(torch.float32 if source.is_mps else torch.float64, copy=True)
        checks.require_finite(self.filters.detach().flatten(1), "filters")
        self.padding = checks.choice(padding, "padding", ("circular", "zeros"))
        self.stride, sides = self._for_each_axis(stride, "stride"), given.shape[-self.ndim :]
        if any(step > side for step, side in zip(self.stride, sides, strict=True)):
            raise InputError(
                f"a stride of {self.stride} leaves gaps between filters of the size {tuple(sides)}"
            )
        self._channel_axis = tuple(given.shape[1 : -self.ndim])  # (C,), or () if there is none

    def _for_each_axis(self, value: Any, name: str) -> Shape:
        values = tuple(value) if isinstance(value, Sequence) else (value,) * self.ndim
        if len(values) != self.ndim:
            raise InputError(f"{name} must be a number, or {self.ndim} of them; not {value!r}")
        return tuple(checks.count(part, name) for part in values)

    @functools.cached_property
    def norm(self) -> float:
        """The largest singular value on an endless signal, to about 1%."""
        return largest_gain(self.bank, _as_image(self.stride))

    @property
    def bank(self) -> Tensor:
        """The filters as (K, C, h, w)."""
        sides = _as_image(self.filters.shape[-self.ndim :])
        return self.filters.reshape(len(self.filters), -1, *sides)

    def product(self, codes: ArrayLike, size: int | Sequence[int] | None = None) -> Tensor:
        """The signals that the codes make, with a channel axis if the filters have one.

        Pass their `size`, T or (H, W), where it is no multiple of the stride.
        """
        values = _as_floats(codes, "codes")
        leading, own = values.shape[: -self.ndim - 1], tuple(values.shape[-self.ndim - 1 :])
        if len(own) <= self.ndim or own[0] != len(self.filters):
            axes = f"(..., {len(self.filters)}{', places' * self.ndim})"
            raise InputError(f"codes must have the shape {axes}, not {tuple(values.shape)}")
        if size is None:
            size = [count * step for count, step in zip(own[1:], self.stride, strict=True)]
        size = self._for_each_axis(size, "size")
        if (shifts := Shifts(self, size, values.device)).code_shape != own:
            raise InputError(f"signals of size {size} have codes of {shifts.code_shape}, not {own}")
        rows = shifts.product(values.flatten(len(leading)), self.bank)
        return rows.reshape(*leading, *self._channel_axis, *size)

    def adjoint(self, signals: ArrayLike) -> Tensor:
        """Each filter's inner product with the signals at each place, in the shape of codes."""
        values = _as_floats(signals, "signals")
        leading, shifts = self.over(tuple(values.shape), values.device)
        rows = shifts.adjoint(values.flatten(len(leading)), self.bank)
        return rows.reshape(*leading, *shifts.code_shape)

    def over(self, shape: Shape, device: torch.device) -> tuple[Shape, "Shifts"]:
        """For signals of this shape: the axes that count them, and the operator on each."""
        leading, channels = shape[: -self.ndim], self.bank.shape[1]
        grey_batch = len(leading) > 1 and (self._channel_axis or leading[-1] == 1)
        has_axis = channels > 1 or grey_batch
        if len(shape) < self.ndim or (has_axis and leading[-1:] != (channels,)):
            axes = ", ".join(["...", *map(str, self._channel_axis), ("T", "H, W")[self.ndim - 1]])
            raise InputError(f"{self} needs signals of the shape ({axes}), not {shape}")
        if 0 in shape:
            raise InputError(f"x is empty: its shape is {shape}")
        return leading[:-1] if has_axis else leading, Shifts(self, shape[-self.ndim :], device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("a Convolution has no matrix, so only lista.solve takes it")

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.filters.shape[1:]))
        options = f"stride={self.stride}, padding={self.padding!r}"
        return f"Convolution({len(self.filters)} filters of {shape}, {options})"


class Shifts(Operator):
    """A `Convolution` on signals of one size, as rows. A 1-D signal is an image one pixel high."""

    def __init__(self, convolution: Convolution, size: Shape, device: torch.device) -> None:
        self.convolution, self.device, self._given_size = convolution, device, size
        self.filters = convolution.bank.detach().to(device)
        self.size, self.stride = _as_image(size), _as_image(convolution.stride)
        self.circular = convolution.padding == "circular"
        n_filters, channels, *sides = self.filters.shape
        if self.circular and (self.size[0] < sides[0] or self.size[1] < sides[1]):
            raise InputError(
                f"signals of the size {size} are smaller than the filters of {convolution}: "
                'put the channels before the other axes, or pass padding="zeros"'
            )
        self.grid = -(-self.size[0] // self.stride[0]), -(-self.size[1] // self.stride[1])
        self.code_shape = n_filters, *self.grid[-len(size) :]
        self.n_atoms, self.n_features = prod(self.code_shape), channels * prod(size)

    def product(self, codes: Tensor, filters: Tensor | None = None) -> Tensor:
        filters = (self.filters if filters is None else filters).to(codes)
        maps = codes.reshape(-1, len(filters), *self.grid)
        images = superpose(maps, filters, self.size, self.stride, self.circular)
        return images.reshape(*codes.shape[:-1], self.n_features)

    def adjoint(self, signals: Tensor, filters: Tensor | None = None) -> Tensor:
        filters = (self.filters if filters is None else filters).to(signals)
        images = signals.reshape(-1, filters.shape[1], *self.size)
        maps = correlate(images, filters, self.stride, self.circular)
        return maps.reshape(*signals.shape[:-1], self.n_atoms)

    @property
    def seams(self) -> int:
        """The axes that wrap around at no multiple of the stride, so that filters crowd there."""
        return self.circular * sum(n % s > 0 for n, s in zip(self.size, self.stride, strict=True))

    @property
    def norm(self) -> float:
        """The same at any size, but for a bound on what seams add."""
        return self.convolution.norm * 2 ** (self.seams / 2)

    def to(self, device: torch.device) -> Self:
        same = device == self.device
        return self if same else type(self)(self.convolution, self._given_size, device)


def _as_image(sizes: Sequence[int]) -> tuple[int, int]:
    return (1, sizes[0]) if len(sizes) == 1 else (sizes[0], sizes[1])


def _as_floats(value: ArrayLike, name: str) -> Tensor:
    """A tensor keeps its gradients."""
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.to_dense()
    rows = checks.as_real(value, name)
    return to_tensor(rows, float_type(rows))
