"""Rows as the torch teacher searches them, and its first guess at their codes."""

from typing import NamedTuple

import torch
from torch import Tensor

from lista._core.norms import row_scales
from lista.kernels import warm_start
from lista.kernels.reference import admm_step
from lista.problem.problem import Problem
from lista.solvers.admm import Splitting
from lista.solvers.batch import Batch

SMALL = 2**16  # atoms times rank, under which a search from zero is sooner than a guess


class UnitRows(NamedTuple):
    """Signals of about unit size, on unit atoms, so that float32 can hold every number."""

    scales: Tensor
    signals: Tensor
    targets: Tensor  # the signals' correlations with the atoms
    thresholds: Tensor
    raw_thresholds: Tensor  # for the atoms at their own norms

    @classmethod
    def create(cls, problem: Problem, signals: Tensor) -> "UnitRows":
        scales, atoms = row_scales(signals), problem.atoms
        signals, thresholds = signals / scales, problem.thresholds() / scales
        return cls(scales, signals, signals @ atoms.unit.T, thresholds / atoms.norms, thresholds)

    def select(self, rows: Tensor) -> "UnitRows":
        return UnitRows(*(part[rows] for part in self))

    def start(self, problem: Problem, batch: Batch[Tensor], max_iter: int) -> Tensor:
        """The batch's own start, or else a few steps of ADMM for the hard rows."""
        atoms, codes = problem.atoms, batch.first_codes(problem)
        if batch.init is not None:
            return codes * atoms.norms / self.scales
        large = atoms.n_atoms * atoms.rank > SMALL and max_iter > warm_start.MIN_BUDGET
        if large and batch.mask is None and atoms.suits_admm(problem.penalty.positive):
            ratios = problem.penalty.pull(self.targets) / self.thresholds
            difficulty = ratios.where(self.thresholds > 0, 0).amax(-1, keepdim=True)
            if len(hard := (difficulty[:, 0] > warm_start.MIN_DIFFICULTY).nonzero()[:, 0]):
                codes[hard] = _guess(problem, self.select(hard), difficulty[hard])
        return codes


def _guess(problem: Problem, rows: UnitRows, difficulty: Tensor) -> Tensor:
    """In float32, or in TF32 if torch is set to it: a poor guess costs only time."""
    (basis, factor, _), penalty = problem.atoms.spectrum, problem.penalty
    split = Splitting.create(problem, difficulty, rows.thresholds)
    split = Splitting(*(part.float() for part in split))
    rounds = warm_start.iterations(difficulty).clamp(max=warm_start.MAX_ITERATIONS).floor().float()
    aims, factor = (rows.signals @ basis).float(), factor.float()
    state = torch.zeros_like(split.thresholds)
    fewest, most = torch.stack(rounds.aminmax()).tolist()
    for step in range(int(most)):
        moved = admm_step(state, split.codes(state, penalty), aims, factor, split.gains)
        state = moved if step < fewest else moved.where(step < rounds, state)
    return split.codes(state, penalty).nan_to_num(0, 0, 0).double()
