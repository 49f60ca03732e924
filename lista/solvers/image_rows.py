"""Pose `solve`'s arguments for a `Convolution` as rows, and give its results their shape back."""

from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import to_tensor
from lista._core.devices import CPU
from lista._core.errors import InputError
from lista._core.sparse_rows import coo_tensor
from lista.problem.convolution import Convolution, Shape, Shifts
from lista.solvers.intake import as_mask
from lista.solvers.solution import Solution


class ImageRows(NamedTuple):
    leading: Shape  # the axes that count the images
    operator: Shifts
    x: Any
    alpha: Any
    weights: Tensor | None
    mask: Any
    init: Any

    @property
    def width(self) -> int:
        """Of a row of weights."""
        return self.operator.n_atoms if self.weights is None else self.weights.shape[-1]


def _array(value: Any, name: str) -> Any:
    """A tensor keeps its gradients."""
    checked = checks.as_real(value, name)
    return value.to_dense() if isinstance(value, Tensor) and value.requires_grad else checked


def as_rows(
    convolution: Convolution, x: Any, alpha: Any, weights: Any, mask: Any, init: Any
) -> ImageRows:
    shape = tuple((x := _array(x, "x")).shape)
    leading, operator = convolution.over(shape, CPU)
    n_rows, code_shape = prod(leading), (*leading, *operator.code_shape)
    if not isinstance(alpha, float | int | str) and (levels := _array(alpha, "alpha")).ndim:
        levels = to_tensor(levels)
        while levels.ndim > len(leading) and levels.shape[-1] == 1:  # as made to scale images
            levels = levels[..., 0]
        wanted = "a number, or one for each signal"
        alpha = checks.broadcast(levels, leading, "alpha", wanted).reshape(n_rows)
    if weights is not None:
        weights = _weight_rows(to_tensor(_array(weights, "weights")), leading, operator.code_shape)
    if mask is not None:
        mask = as_mask(mask, shape).reshape(n_rows, -1)
    if init is not None:
        if tuple((init := _array(init, "init")).shape) != code_shape:
            raise InputError(f"init must have the shape {code_shape}, not {tuple(init.shape)}")
        init = init.reshape(n_rows, -1)
    return ImageRows(leading, operator, x.reshape(n_rows, -1), alpha, weights, mask, init)


def _weight_rows(weights: Tensor, leading: Shape, own: Shape) -> Tensor:
    """One row for all images if they agree, and one entry for each filter if its places do."""
    by_filter = own[0], *(1 for _ in own[1:])
    if weights.ndim == 1 and len(weights) == own[0]:
        weights = weights.reshape(by_filter)
    if weights.ndim == 1 and len(weights) > 1:
        raise InputError(f"weights must be one for each of {own[0]} filters, not {len(weights)}")
    checks.broadcast(weights, (*leading, *own), "weights", "one for each filter or code entry")
    own = by_filter if prod(weights.shape[1 - len(own) :]) == 1 else own
    if prod(weights.shape[: -len(own)]) == 1:
        return weights.reshape(weights.shape[-len(own) :]).expand(own).flatten()
    return weights.expand(*leading, *own).reshape(prod(leading), -1)


def as_images(solution: Solution, images: ImageRows) -> Solution:
    codes, leading = solution.codes, images.leading
    shape = *leading, *images.operator.code_shape
    if codes.layout is torch.strided:
        codes = codes.reshape(shape)
    else:
        rows = torch.repeat_interleave(codes.crow_indices().diff())
        codes = coo_tensor(rows * codes.shape[1] + codes.col_indices(), codes.values(), shape)
    return Solution(codes, solution.gap.reshape(leading), solution.converged.reshape(leading))
