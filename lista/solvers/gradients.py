"""Gradients of exact codes, by implicit differentiation on each row's support.

There (x - z @ D) @ D.T - l2 * z = thresholds * sign(z), and a small change keeps the support.
A constraint on the sum or the residual adds one unknown, which moves z along one direction.
"""

import warnings
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from lista._core import checks
from lista._core.chunks import slabs
from lista._core.conversion import to_tensor
from lista._core.errors import InputError
from lista.kernels import backend
from lista.kernels.unit_atoms import UnitAtoms
from lista.problem.convolution import Shifts
from lista.problem.dictionary import Dictionary
from lista.problem.operator import Operator
from lista.problem.problem import Problem
from lista.solvers.filter_gradients import filter_gradients
from lista.solvers.fixed_sum import lift
from lista.solvers.on_support import solve_on_support


class Inputs(NamedTuple):
    """As the user passed them."""

    x: Any
    dictionary: Any
    alpha: Any = None
    weights: Any = None
    epsilon: Any = None

    def want_gradients(self) -> bool:
        for part in self:
            tensor = part.tracked if isinstance(part, Operator) else part
            if isinstance(tensor, Tensor) and tensor.requires_grad:
                return torch.is_grad_enabled()
        return False


def support_gradients(
    atoms: UnitAtoms,
    signals: Tensor,
    mask: Tensor | None,
    codes: Tensor,
    gradient: Tensor,
    wanted: tuple[bool, bool],
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The gradients for the signals and, if `wanted`, for the atoms and for the correlations."""
    if found := backend.attempt("support_gradients", atoms, signals, mask, codes, gradient, wanted):
        return found
    for_signals, for_atoms = torch.empty_like(signals), torch.zeros_like(atoms.matrix)
    for_pulls = torch.empty_like(codes)
    for rows in slabs(len(codes), max(atoms.matrix.shape), atoms.device):
        z, seen = codes[rows].double(), None if mask is None else mask[rows]
        v = solve_on_support(atoms, z != 0, gradient[rows].double(), seen)
        both = v @ atoms.matrix, signals[rows] - z @ atoms.matrix
        moved, residuals = both if seen is None else (part.where(seen, 0) for part in both)
        for_signals[rows], for_pulls[rows] = moved, v
        if wanted[0]:
            for_atoms += v.T @ residuals - z.T @ moved
    return for_signals, for_atoms, for_pulls


class _OnSupport(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, signals: Tensor, matrix: Tensor, thresholds: Tensor, known: tuple[Any, ...]
    ) -> Tensor:
        context.gradients, context.mask, codes = known
        context.shape, codes = thresholds.shape, codes.detach()
        context.save_for_backward(signals, codes)
        return codes

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (signals, codes), wanted = context.saved_tensors, context.needs_input_grad[1:3]
        rows = signals.detach(), context.mask, codes.detach(), gradient
        for_signals, for_atoms, for_pulls = context.gradients(*rows, wanted)
        for_thresholds = None
        if wanted[1] and for_pulls is not None:
            for_thresholds = -for_pulls.mul_(codes.sign()).sum_to_size(context.shape)
        return for_signals, for_atoms if wanted[0] else None, for_thresholds, None


def _known(problem: Problem, mask: Tensor | None, codes: Tensor) -> tuple[Any, ...]:
    if isinstance(operator := problem.operator, Shifts):
        return partial(filter_gradients, operator, problem.penalty.l2), mask, codes
    return partial(support_gradients, problem.atoms), mask, codes


def with_gradients(solved: Tensor, problem: Problem, given: Inputs, mask: Any) -> Tensor:
    """The same codes, as a function of the inputs."""
    if solved.layout is not torch.strided:
        warnings.warn("sparse codes have no gradients; use sparse=False, or detach", stacklevel=4)
        return solved
    if not isinstance(operator := problem.operator, Dictionary | Shifts):
        raise InputError("gradients need a Dictionary or a Convolution")
    device, n_atoms, n_features = problem.device, operator.n_atoms, operator.n_features
    held = operator.filters if isinstance(operator, Shifts) else operator.matrix

    def tensor(value: Any) -> Tensor:
        value = value if isinstance(value, Tensor) else to_tensor(checks.as_real(value, "input"))
        return value.to_dense().to(device)

    def by_row(value: Any) -> Tensor:
        if not (value := tensor(value).double()).ndim:
            return value
        return (
            (value if value.ndim == solved.ndim else value[..., None])
            .expand(*solved.shape[:-1], 1)
            .reshape(-1, 1)
        )

    signals, codes = tensor(given.x), solved.to(device).reshape(-1, n_atoms)
    mask = None if mask is None else (tensor(mask) != 0).expand_as(signals).reshape(-1, n_features)
    signals = signals.reshape(-1, n_features).to(codes.dtype)
    matrix = getattr(given.dictionary, "tracked", given.dictionary)
    matrix = tensor(matrix) if getattr(matrix, "requires_grad", False) else held
    prices = held.new_ones(())
    if given.weights is not None:
        prices = operator.for_each_atom(tensor(given.weights).double())
        prices = prices.where(prices.isfinite(), 0)  # a barred atom is off the support
        prices = prices if prices.ndim < 2 else prices.expand(solved.shape).reshape(-1, n_atoms)
    alphas = by_row(0.0 if given.alpha is None else given.alpha)
    if problem.penalty.sum_to is not None:
        codes = _with_fixed_sum(problem, signals, matrix, alphas * prices, mask, codes)
    elif given.epsilon is not None:
        codes = _with_fixed_residual(
            problem, signals, matrix, prices, mask, codes, by_row(given.epsilon)
        )
    else:
        codes = _OnSupport.apply(signals, matrix, alphas * prices, _known(problem, mask, codes))
    return codes.reshape(solved.shape).to(solved.device)


def _direction(atoms: UnitAtoms, mask: Tensor | None, codes: Tensor, push: Tensor) -> Tensor:
    """How the codes move as their correlations rise by `push`."""
    signals = codes.new_zeros(len(codes), atoms.n_features)
    direction = support_gradients(atoms, signals, mask, codes, push, (False, True))[2]
    assert direction is not None
    return direction


def _held(codes: Tensor, direction: Tensor, excess: Tensor, slope: Tensor) -> Tensor:
    """The codes, with a Newton step that is zero but whose gradient keeps `excess` as it is."""
    step = (excess - excess.detach()) / slope.where(slope != 0, torch.inf)
    return codes - (direction * step).to(codes.dtype)


def _with_fixed_sum(
    problem: Problem,
    signals: Tensor,
    matrix: Tensor,
    thresholds: Tensor,
    mask: Tensor | None,
    codes: Tensor,
) -> Tensor:
    lifted, height = lift(problem)
    mask = None if mask is None else pad(mask, (0, 1), value=True)
    direction = _direction(lifted.atoms, mask, codes, torch.ones_like(codes))
    inputs = pad(signals, (0, 1)), pad(matrix, (0, 1), value=height), thresholds
    codes = _OnSupport.apply(*inputs, _known(lifted, mask, codes))
    return _held(codes, direction, codes.sum(-1, keepdim=True), direction.sum(-1, keepdim=True))


def _with_fixed_residual(
    problem: Problem,
    signals: Tensor,
    matrix: Tensor,
    prices: Tensor,
    mask: Tensor | None,
    codes: Tensor,
    epsilon: Tensor,
) -> Tensor:
    with torch.no_grad():  # the alpha at which the lasso has these codes
        fit = problem.operator.product(codes.double())
        left = problem.residuals(signals, codes.double(), mask)
        size = (prices * codes.abs()).sum(-1, keepdim=True)
        alphas = ((fit * left).sum(-1, keepdim=True) / size).nan_to_num(0, 0, 0)
        direction = _direction(problem.atoms, mask, codes, (prices * codes.sign()).to(codes.dtype))
        slope = -(left * problem.operator.product(direction.double())).sum(-1, keepdim=True)
    codes = _OnSupport.apply(signals, matrix, alphas * prices, _known(problem, mask, codes))
    residuals = signals - codes.double() @ matrix.double()
    residuals = residuals if mask is None else residuals.where(mask, 0)
    excess = (residuals.square().sum(-1, keepdim=True) - epsilon.square()) / 2
    return _held(codes, direction, excess, slope * (epsilon > 0))
