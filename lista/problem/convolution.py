"""`lista.Convolution`, the operator that lays a few filters at every place of a signal."""

import functools
from collections.abc import Sequence
from math import prod
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from lista._core import checks
from lista._core.chunks import chunks
from lista._core.conversion import ArrayLike
from lista._core.errors import InputError
from lista._core.sparse_rows import unravel
from lista.problem.filtering import correlate, largest_gain, overhangs, superpose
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
    >>> codes.round(decimals=3).tolist(), pulses.product(codes).round(decimals=3).tolist()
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
        given = checks.as_tensor(filters, "filters").to_dense()
        self.ndim = min(given.ndim - 1, 2) if ndim is None else checks.count(ndim, "ndim")
        if self.ndim not in (1, 2) or given.ndim - self.ndim not in (1, 2) or 0 in given.shape:
            raise InputError(
                "filters must have the shape (K, w) or, with ndim=1, (K, C, w) for signals, and "
                f"(K, h, w) or (K, C, h, w) for images; not {tuple(given.shape)}"
                + ("" if ndim is None else f" with ndim={ndim}")
            )
        with torch.inference_mode(False):
            self._filters = given.cpu().to(torch.float64, copy=True).contiguous()
        checks.require_finite(self._filters.detach().flatten(1), "filters")
        self.padding = checks.choice(padding, "padding", ("circular", "zeros"))
        self.stride, sides = checks.counts(stride, "stride", self.ndim), given.shape[-self.ndim :]
        if any(step > side for step, side in zip(self.stride, sides, strict=True)):
            raise InputError(
                f"a stride of {self.stride} leaves gaps between filters of the size {tuple(sides)}"
            )
        self._channel_axis = tuple(given.shape[1 : -self.ndim])  # (C,), or () if there is none

    @functools.cached_property
    def norm(self) -> float:
        """The largest singular value on an endless signal, to about 1%."""
        return largest_gain(self.bank, _as_image(self.stride))

    @property
    def bank(self) -> Tensor:
        """The filters as (K, C, h, w)."""
        sides = _as_image(self._filters.shape[-self.ndim :])
        return self._filters.reshape(len(self._filters), -1, *sides)

    def product(self, codes: ArrayLike, size: int | Sequence[int] | None = None) -> Tensor:
        """The signals that the codes make, with a channel axis if the filters have one.

        Pass their `size`, T or (H, W), where it is no multiple of the stride.
        """
        values = checks.as_tensor(codes, "codes", floats=True)
        leading, own = values.shape[: -self.ndim - 1], tuple(values.shape[-self.ndim - 1 :])
        if len(own) <= self.ndim or own[0] != len(self._filters):
            axes = f"(..., {len(self._filters)}{', places' * self.ndim})"
            raise InputError(f"codes must have the shape {axes}, not {tuple(values.shape)}")
        if size is None:
            size = [count * step for count, step in zip(own[1:], self.stride, strict=True)]
        size = checks.counts(size, "size", self.ndim)
        if (shifts := Shifts(self, size, values.device)).code_shape != own:
            raise InputError(f"signals of size {size} have codes of {shifts.code_shape}, not {own}")
        if values.is_sparse:
            rows = shifts.sparse_product(values, self.bank)
        else:
            rows = shifts.product(values.flatten(len(leading)), self.bank)
        return rows.reshape(*leading, *self._channel_axis, *size)

    def adjoint(self, signals: ArrayLike) -> Tensor:
        """Each filter's inner product with the signals at each place, in the shape of codes."""
        values = checks.as_tensor(signals, "signals", floats=True).to_dense()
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
        shape = "x".join(map(str, self._filters.shape[1:]))
        options = f"stride={self.stride}, padding={self.padding!r}"
        return f"Convolution({len(self._filters)} filters of {shape}, {options})"


class Shifts(Operator):
    """A `Convolution` on signals of one size, as rows. A 1-D signal is an image one pixel high."""

    least_rows = 1

    def __init__(self, convolution: Convolution, size: Shape, device: torch.device) -> None:
        self.convolution, self.device, self._given_size = convolution, device, size
        self.tracked = bank if (bank := convolution.bank).requires_grad else None
        self.size, self.stride = _as_image(size), _as_image(convolution.stride)
        self.circular = convolution.padding == "circular"
        n_filters, channels, *sides = bank.shape
        if self.circular and (self.size[0] < sides[0] or self.size[1] < sides[1]):
            raise InputError(
                f"signals of the size {size} are smaller than the filters of {convolution}: "
                'put the channels before the other axes, or pass padding="zeros"'
            )
        self.grid = -(-self.size[0] // self.stride[0]), -(-self.size[1] // self.stride[1])
        self.code_shape = n_filters, *self.grid[-len(size) :]
        self.n_atoms, self.n_features = prod(self.code_shape), channels * prod(size)

    @functools.cached_property
    def filters(self) -> Tensor:
        """(K, C, h, w), in float64."""
        return self.convolution.bank.detach().to(self.device)

    @property
    def n_kinds(self) -> int:
        return self.code_shape[0]

    @property
    def overhangs(self) -> list[tuple[int, int]]:
        """How far the filters reach before and after the rows, and the columns."""
        return overhangs(self.size, self.convolution.bank, self.stride)

    def footprints(self, atoms: Tensor) -> tuple[Tensor, Tensor]:
        """Each atom's filter, and the feature under each of its taps: `n_features` if none is."""
        (filters, *places), lines = unravel(atoms, (self.n_kinds, *self.grid)), []
        (channels, *sides), device = self.convolution.bank.shape[1:], atoms.device
        for axis, (place, length) in enumerate(zip(places, self.size, strict=True)):
            first = place * self.stride[axis] - self.overhangs[axis][0]
            line = first[:, None] + torch.arange(sides[axis], device=device)
            inside = (line >= 0) & (line < length)
            lines.append(line % length if self.circular else line.where(inside, self.n_features))
        rows = torch.arange(channels, device=device)[:, None] * self.size[0] + lines[0][:, None]
        features = rows[..., None] * self.size[1] + lines[1][:, None, None]
        return filters, features.flatten(1).clamp_(max=self.n_features)

    def sparse_product(self, codes: Tensor, filters: Tensor) -> Tensor:
        """`product` for COO codes of any shape that ends in `code_shape`."""
        codes, taps = codes.coalesce(), filters.to(codes.device, codes.dtype).flatten(1)
        strides = torch.tensor([prod(codes.shape[i + 1 :]) for i in range(codes.ndim)])
        numbers = (codes.indices() * strides.to(codes.device)[:, None]).sum(0)
        width = self.n_features + 1
        signals = taps.new_zeros(prod(codes.shape) // self.n_atoms, width)
        for part in chunks(len(numbers), taps.shape[1]):
            kinds, features = self.footprints(numbers[part] % self.n_atoms)
            features += numbers[part, None] // self.n_atoms * width
            amounts = codes.values()[part, None] * taps[kinds]
            signals.view(-1).index_add_(0, features.ravel(), amounts.ravel())
        return signals[:, :-1]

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
