"""Online dictionary learning (Mairal, Bach, Ponce & Sapiro 2010), coded by the teacher."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.chunks import chunks
from lista._core.conversion import ArrayLike, Rows, float_type, to_tensor
from lista._core.devices import Device, device_of, ignores_default_device, resolve_device
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import row_norms, row_scales, unit_rows
from lista._core.progress import progress_bar
from lista._core.sampling import draw_indices, resident, take
from lista.problem.dictionary import Dictionary
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.problem.zero_codes import require_some_codes
from lista.solvers.batch import Batch
from lista.solvers.driver import solve_rows
from lista.solvers.methods import default_stopping
from lista.solvers.teacher import teach
from lista.training.checkpoints import Checkpoints, State
from lista.training.idle_atoms import replace_idle
from lista.training.moments import DenseMoments, DiagonalMoments, SparseCodes
from lista.training.outliers import ALLOWANCE, excess, usual_limit

STEPS, CODING_TOL = 200, 1e-2
FORGETTING = 16  # at step t, old statistics keep the weight (1 - 1/t) ** FORGETTING
ANNEALING = 0.5  # the share of the steps in which alpha falls to the one asked for
EARLY_ALPHA = 0.3  # of the largest useful one
REVIEW_EVERY = 8  # steps between looks for dead and duplicate atoms
STREAM_ANNEALING = 8  # minibatches
MAX_DENSE_ATOMS = 1024
MAX_ATOMS = 500_000  # the search for twins grows with their square

Callback = Callable[[int, float], object]


@ignores_default_device
def learn_dictionary(
    x: ArrayLike,
    n_atoms: int,
    alpha: float,
    *,
    seed: int = 0,
    steps: int = STEPS,
    batch_size: int | None = None,
    positive: bool = False,
    positive_atoms: bool = False,
    l2: float = 0.0,
    init: ArrayLike | None = None,
    device: Device = None,
    progress: bool = False,
    callback: Callback | None = None,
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
        callback: Called after each step with its number and its minibatch's mean objective, taken
            before the atoms learn from it. The first half of the steps code with a higher alpha.

    Returns:
        The atoms, on the device of `x` and in its float type.

    >>> x = torch.eye(2).repeat(8, 1)
    >>> sorted(lista.learn_dictionary(x, 2, alpha=0.1, steps=20).round().abs().tolist())
    [[0.0, 1.0], [1.0, 0.0]]
    """
    signals, penalty = checks.as_signals(x), Penalty.create(alpha, positive, None, l2)
    plan = DictionaryPlan.create(n_atoms, penalty, positive_atoms, batch_size, seed)
    learner = Learner(plan, signals, device, (checkpoints or Checkpoints()).load(), init, callback)
    learner.run(checks.count(steps, "steps"), init is None, checkpoints, progress)
    return learner.result()


class DictionaryPlan(NamedTuple):
    n_atoms: int
    penalty: Penalty
    positive_atoms: bool
    batch_size: int
    seed: int

    @classmethod
    def create(
        cls, n_atoms: int, penalty: Penalty, positive_atoms: bool, batch_size: int | None, seed: int
    ) -> "DictionaryPlan":
        n_atoms, seed = checks.count(n_atoms, "n_atoms"), checks.count(seed, "seed", 0)
        size = max(1024, 2 * n_atoms) if batch_size is None else batch_size
        return cls(n_atoms, penalty, positive_atoms, checks.count(size, "batch_size"), seed)


class Learner:
    """Atoms that learn from some signals, from the start or from an earlier one's `state`."""

    scale: float
    limit: float

    def __init__(
        self,
        plan: DictionaryPlan,
        signals: Rows,
        device: Device,
        state: State | None,
        init: ArrayLike | None = None,
        callback: Callback | None = None,
    ) -> None:
        (n_rows, width), n_atoms, state = signals.shape, plan.n_atoms, state or {}
        self.plan, self.callback, self.home = plan, callback, device_of(signals)
        self.device = resolve_device(device, self.home, n_atoms * n_rows * width)
        dense = n_atoms <= MAX_DENSE_ATOMS or "code_moments" in state
        room = 64 * n_atoms * (width + 40)  # the 40 is for a slab of codes, and their scores
        room += 24 * min(plan.batch_size, n_rows) * (width + dense * n_atoms)
        require_room(
            room, f"learning {n_atoms:,} atoms", "lower n_atoms or batch_size", self.device
        )
        if n_atoms > MAX_ATOMS:
            raise InputError(f"n_atoms must be at most {MAX_ATOMS:,}, not {n_atoms:,}")
        self.signals, self.steps_done = resident(signals, self.device), int(state.get("step", 0))
        self.rows_seen = int(state.get("rows", 0))
        self.scale, self.limit = state["sizes"].tolist() if "sizes" in state else self._sizes()
        if (atoms := state.get("atoms")) is None:
            atoms = _first_atoms(
                self._draw(0, n_atoms), init, n_atoms, plan.seed, plan.positive_atoms
            )
        self.atoms = atoms.to(self.device, torch.float32)
        self.moments = (DenseMoments if dense else DiagonalMoments)(
            self.atoms, plan.positive_atoms, state
        )

    def _sizes(self) -> tuple[float, float]:
        """The unit of the signals, and the norm far over which a row is scaled down."""
        alpha = self.plan.penalty.alpha
        largest = require_some_codes(alpha, row_norms, self.signals, self.device)  # by any atom
        limit = max(usual_limit(self._draw(0, 1024)), ALLOWANCE**2 * alpha)  # leaves it a code
        return float(row_scales(torch.tensor([min(largest, limit)], dtype=torch.float64))), limit

    def _draw(self, step: int, count: int) -> Tensor:
        rows = draw_indices(len(self.signals), count, self.plan.seed, step)
        return take(self.signals, rows, torch.float64, self.device)

    def _tamed(self, rows: Tensor) -> Tensor:
        over = excess(rows, self.limit)
        return (rows / (self.scale * over * over.clamp(max=ALLOWANCE))).float()

    def run(
        self,
        steps: int,
        anneal: bool,
        checkpoints: Checkpoints | None = None,
        progress: bool = False,
    ) -> None:
        """Random minibatches, until there have been `steps`."""
        size, batch, checkpoints = (
            self.plan.batch_size,
            self.atoms[:0],
            checkpoints or Checkpoints(),
        )
        shown = progress_bar(progress, "learning the dictionary", steps, "step", self.steps_done)
        with checkpoints.running(), shown as bar:
            for step in range(self.steps_done + 1, steps + 1):
                # The first steps only need a direction, which a few rows give.
                if len(batch) < len(self.signals):  # or else it is all of them already
                    batch = self._tamed(self._draw(step, min(size, size * (step + 8) // 32 + 1)))
                # Where one batch is all the data, old codes are simply out of date.
                memory = (1 - 1 / step) ** FORGETTING * (len(batch) < len(self.signals))
                review = step % REVIEW_EVERY == 0 and step <= 0.8 * steps
                self._step(batch, memory, step / (ANNEALING * steps) if anneal else 1, review)
                bar.update()
                if checkpoints.due() or step == steps:
                    checkpoints.save(self.state())

    def take_in(self) -> None:
        """Each row once, as a part of a stream. Time is counted in full minibatches of rows."""
        size = self.plan.batch_size
        for rows in chunks(len(self.signals), 1, size):
            batch = self._tamed(to_tensor(self.signals[rows], torch.float64, self.device))
            before, after = self.rows_seen / size, (self.rows_seen + len(batch)) / size
            memory = max((before / after) ** FORGETTING, 1 - len(batch) / size)
            self._step(batch, memory, after / STREAM_ANNEALING, after // 4 > before // 4)

    @torch.no_grad()
    def _step(self, batch: Tensor, memory: float, cooled: float, review: bool) -> None:
        """`cooled` is how far alpha has come down to the one asked for, from 0 to 1."""
        penalty = self.plan.penalty._replace(alpha=self.plan.penalty.alpha / self.scale)
        problem = Problem(Dictionary.unchecked(self.atoms), penalty)
        with torch.autocast(self.device.type, enabled=False):
            codes = self._code(problem if cooled >= 1 else _anneal(problem, batch, cooled), batch)
            if review or self.callback:
                residuals = batch - codes.mm(self.atoms)
            self.moments.learn(codes, batch, memory)
            if review:
                worst = residuals[residuals.norm(dim=-1).argsort(descending=True, stable=True)]
                worst = unit_rows(worst.clamp(min=0) if self.plan.positive_atoms else worst)
                self.moments.forget(
                    replace_idle(self.atoms, self.moments.energy, worst, penalty.positive)
                )
        self.steps_done, self.rows_seen = self.steps_done + 1, self.rows_seen + len(batch)
        if self.callback:
            values = codes if isinstance(codes, Tensor) else codes.values
            squares = residuals.square().sum() + penalty.l2 * values.square().sum()
            total = float(squares / 2 + penalty.alpha * values.abs().sum())
            self.callback(self.steps_done, total / len(batch) * self.scale * self.scale)

    def _code(self, problem: Problem, batch: Tensor) -> Any:
        """Dense or sparse, as the moments take them."""
        stopping = default_stopping(problem, tol=CODING_TOL)
        if isinstance(self.moments, DenseMoments):
            return teach(problem, Batch(batch), stopping, torch.float32).codes
        codes, _ = solve_rows(problem, Batch(batch), torch.float32, stopping, sparse=True)
        parts = codes.crow_indices(), codes.col_indices(), codes.values()
        return SparseCodes(*(part.to(self.device) for part in parts))

    def state(self) -> State:
        counts = {"step": torch.tensor(self.steps_done), "rows": torch.tensor(self.rows_seen)}
        sizes = torch.tensor([self.scale, self.limit], dtype=torch.float64)
        return {"atoms": self.atoms, "sizes": sizes} | counts | self.moments.state()

    def result(self) -> Tensor:
        return unit_rows(self.atoms.double()).to(float_type(self.signals)).to(self.home)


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
