"""Online dictionary learning (Mairal, Bach, Ponce & Sapiro 2010), coded by the teacher."""

import math

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, float_type, to_tensor
from lista._core.devices import Device, device_of, ignores_default_device, resolve_device
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import row_norms, row_scales, unit_rows
from lista._core.progress import progress_bar
from lista._core.sampling import draw_indices, resident, take
from lista.kernels.graphs import Replayed
from lista.problem.dictionary import Dictionary
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.problem.zero_codes import require_some_codes
from lista.solvers.batch import Batch
from lista.solvers.methods import default_stopping
from lista.solvers.teacher import teach
from lista.training.checkpoints import Checkpoints
from lista.training.outliers import ALLOWANCE, excess, usual_limit

CODING_TOL = 1e-2
FORGETTING = 16  # at step t, old statistics keep the weight (1 - 1/t) ** FORGETTING
ATOM_STEPS = 4
ANNEALING = 0.5  # the share of the steps in which alpha falls to the one asked for
EARLY_ALPHA = 0.3  # of the largest useful one
REVIEW_EVERY = 8  # steps between looks for dead and duplicate atoms
DUPLICATE = 0.99  # cosine
DEAD, SPARE = 0.01, 0.3  # of the median atom's share of the codes' energy


@ignores_default_device
def learn_dictionary(
    x: ArrayLike,
    n_atoms: int,
    alpha: float,
    *,
    seed: int = 0,
    steps: int = 200,
    batch_size: int | None = None,
    positive: bool = False,
    positive_atoms: bool = False,
    l2: float = 0.0,
    init: ArrayLike | None = None,
    device: Device = None,
    progress: bool = False,
    checkpoints: Checkpoints | None = None,
) -> Tensor:
    """Unit atoms, (n_atoms, n_features), that give the rows of `x` a low lasso objective.

    Args:
        x: Signals, (n_samples, n_features); a memory map is read a minibatch at a time.
        steps: The number of minibatches.
        batch_size: Rows in each; by default 1,024, or twice `n_atoms` if that is more.
        positive: Allow no negative codes.
        positive_atoms: Allow no negative entries in the atoms.
        l2: The elastic-net term.
        init: Atoms to start from; by default, random rows of `x`.
        device: Where to compute: by default where `x` is.

    Returns:
        The atoms, on the device of `x` and in its float type.

    >>> x = torch.eye(2).repeat(8, 1)
    >>> sorted(lista.learn_dictionary(x, 2, alpha=0.1, steps=20).round().abs().tolist())
    [[0.0, 1.0], [1.0, 0.0]]
    """
    n_atoms, alpha = checks.count(n_atoms, "n_atoms"), checks.number(alpha, "alpha")
    steps, seed = checks.count(steps, "steps"), checks.count(seed, "seed", 0)
    l2 = checks.number(l2, "l2", zero=True)
    size = max(1024, 2 * n_atoms) if batch_size is None else checks.count(batch_size, "batch_size")
    signals, checkpoints = checks.as_signals(x), checkpoints or Checkpoints()
    home, dtype = device_of(signals), float_type(signals)
    device = resolve_device(device, home, n_atoms * math.prod(signals.shape))
    signals = resident(signals, device)

    def draw(step: int, count: int) -> Tensor:
        return take(signals, draw_indices(len(signals), count, seed, step), torch.float64, device)

    def project(atoms: Tensor) -> Tensor:
        return unit_rows(atoms.clamp(min=0) if positive_atoms else atoms)

    rows, width = min(size, len(signals)), signals.shape[1]
    room = 16 * n_atoms * (n_atoms + 4 * width) + 24 * rows * (n_atoms + width)
    require_room(room, f"learning {n_atoms:,} atoms", "lower n_atoms or batch_size", device)
    largest = require_some_codes(alpha, row_norms, signals, device)  # by any unit atom
    # Rows far over this are scaled to an ordinary size, which must leave them a code.
    limit = max(usual_limit(draw(0, 1024)), ALLOWANCE**2 * alpha)
    scale = float(row_scales(torch.tensor([min(largest, limit)], dtype=torch.float64)))
    atoms = _first_atoms(draw(0, n_atoms), init, n_atoms, seed, positive_atoms)
    state = checkpoints.load() or {
        "step": torch.tensor(0),
        "atoms": atoms,
        "code_moments": torch.zeros(n_atoms, n_atoms),
        "cross_moments": torch.zeros(atoms.shape),
    }
    names = "atoms", "code_moments", "cross_moments"
    atoms, code_moments, cross_moments = (state[name].to(device, torch.float32) for name in names)

    def improve_atoms() -> None:
        atoms.copy_(_improve(atoms, code_moments, cross_moments, positive_atoms))

    improve, batch = Replayed(improve_atoms, lambda: [atoms], device), atoms[:0]
    shown = progress_bar(progress, "learning the dictionary", steps, "step", state["step"])
    with (
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
        checkpoints.running(),
        shown as bar,
    ):
        for step in range(int(state["step"]) + 1, steps + 1):
            # The first steps only need a direction, which a few rows give.
            if len(batch) < len(signals):  # or else it is all of them already
                batch = draw(step, min(size, size * (step + 8) // 32 + 1))
                over = excess(batch, limit)
                batch = (batch / (scale * over * over.clamp(max=ALLOWANCE))).float()
            problem = Problem(
                Dictionary.unchecked(atoms), Penalty(alpha / scale, positive, None, l2)
            )
            if init is None and step < ANNEALING * steps:
                problem = _anneal(problem, batch, step / (ANNEALING * steps))
            stopping = default_stopping(problem, tol=CODING_TOL)
            codes = teach(problem, Batch(batch), stopping, torch.float32).codes
            # Where one batch is all the data, old codes are simply out of date.
            memory = (1 - 1 / step) ** FORGETTING * (len(batch) < len(signals))
            code_moments.addmm_(codes.T, codes, beta=memory)
            cross_moments.addmm_(codes.T, batch, beta=memory)
            residuals = None
            if step % REVIEW_EVERY == 0 and step <= 0.8 * steps:
                residuals = batch - codes @ atoms
            improve()
            if residuals is not None:
                fresh = project(_worst(residuals))
                _replace_idle(atoms, code_moments, cross_moments, fresh, positive)
            bar.update()
            if checkpoints.due() or step == steps:
                saved = dict(zip(names, (atoms, code_moments, cross_moments), strict=True))
                checkpoints.save({"step": torch.tensor(step), **saved})
    return unit_rows(atoms.double()).to(dtype).to(home)


def _anneal(problem: Problem, batch: Tensor, progress: float) -> Problem:
    """Raise alpha early on: atoms turn at a rate proportional to it."""
    high = problem.largest_useful_alpha(batch[:64]).mean() * (EARLY_ALPHA / problem.penalty.alpha)
    factor = high.clamp(min=1) ** (1 - progress**2)  # a tensor, which the host need not wait for
    return problem.with_penalty(row_factors=factor.expand(len(batch), 1))


def _first_atoms(
    rows: Tensor, init: ArrayLike | None, n_atoms: int, seed: int, positive: bool
) -> Tensor:
    shape = n_atoms, rows.shape[1]
    if init is not None:
        rows = to_tensor(checks.as_signals(init, "init"), torch.float64, rows.device)
        if rows.shape != shape:
            raise InputError(f"init must have the shape {shape}, not {tuple(rows.shape)}")
    noise = rows.new_tensor(np.random.default_rng(seed).standard_normal(shape))
    if positive:
        rows, noise = rows.clamp(min=0), noise.abs()
    noise[: len(rows)] = rows.where(rows.any(-1, keepdim=True), noise[: len(rows)])
    return unit_rows(noise)


def _improve(atoms: Tensor, code_moments: Tensor, cross_moments: Tensor, positive: bool) -> Tensor:
    """Projected gradient steps on the surrogate, each atom's scaled by its own curvature."""
    energy = code_moments.diagonal()[:, None].clamp(min=1e-30)
    probe, root = torch.ones_like(energy), energy.sqrt()
    for _ in range(4):
        probe = code_moments @ (probe / root / probe.norm().clamp(min=1e-30)) / root
    rate = 1 / (probe.norm().clamp(min=1) * energy)
    for _ in range(ATOM_STEPS):
        moved = atoms.addcmul(cross_moments.addmm(code_moments, atoms, alpha=-1), rate)
        moved = moved.clamp_(min=0) if positive else moved
        norms = moved.norm(dim=-1, keepdim=True)
        atoms = (moved / norms).where(norms > 0, atoms)
    return atoms


def _worst(residuals: Tensor) -> Tensor:
    return residuals[residuals.norm(dim=-1).argsort(descending=True, stable=True)]


def _replace_idle(
    atoms: Tensor, code_moments: Tensor, cross_moments: Tensor, candidates: Tensor, positive: bool
) -> None:
    """Give a fresh direction to dead atoms, the lesser of each twin, and the least needed atom.

    The last frees a dictionary that spends two atoms on one feature and one atom on two.
    """
    energy = code_moments.diagonal()
    rank = energy.argsort(stable=True).argsort()
    cosines = (atoms @ atoms.T).fill_diagonal_(0)
    # Only a negative code lets an atom stand in for its opposite.
    cosines = cosines.clamp_(min=0) if positive else cosines.abs_()
    closest = cosines.where(rank[:, None] < rank, 0).amax(-1)
    need = energy * (1 - closest.square())
    spare = (need == need.min()) & (need < SPARE * need.median())
    idle = spare | (closest > DUPLICATE) | (energy <= DEAD * energy.median())
    # The k-th idle atom takes the k-th non-zero candidate. Masks, unlike lists, need no host wait.
    places = torch.searchsorted(candidates.any(-1).cumsum(0), idle.cumsum(0))
    idle = (idle & (places < len(candidates)))[:, None]
    atoms.copy_(candidates[places.clamp(max=len(candidates) - 1)].where(idle, atoms))
    code_moments.masked_fill_(idle | idle.T, 0)
    cross_moments.masked_fill_(idle, 0)
