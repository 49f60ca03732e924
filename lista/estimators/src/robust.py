"""Robust SRC's coder: `SparseErrors`, to convergence or for a few learned steps."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lista._core.chunks import CACHED, slabs
from lista._core.errors import ConvergenceWarning
from lista.encoders.trainable import Trainable
from lista.estimators.src.features import principal_axes
from lista.solvers.sparse_errors import SparseErrors, Step, first_step


class RobustCoder(Trainable):
    """With a `schedule`, that many steps, each with its own `Step`; else to convergence."""

    arch = "robust"
    basis: Tensor
    factor: Tensor

    def __init__(
        self,
        basis: Tensor,
        factor: Tensor,
        image_shape: Sequence[int] | None,
        reweight: bool,
        schedule: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("basis", basis.contiguous(), persistent=False)
        self.register_buffer("factor", factor.contiguous(), persistent=False)
        self.image_shape, self.reweight = image_shape, reweight
        self.schedule = None if schedule is None else nn.Parameter(schedule)

    @classmethod
    def create(
        cls,
        atoms: Tensor,
        image_shape: Sequence[int] | None,
        reweight: bool,
        rank: int | None = None,
        depth: int | None = None,
    ) -> "RobustCoder":
        basis, _ = principal_axes(atoms, rank or min(atoms.shape))
        step = torch.tensor(first_step(atoms.shape[1], reweight), device=atoms.device).log()
        schedule = None if depth is None else step.repeat(depth + 1, 1)
        return cls(basis, atoms @ basis, image_shape, reweight, schedule)

    def step_sizes(self) -> dict[str, float]:
        return {"schedule": 0.03}

    def forward(self, signals: Tensor) -> Tensor:
        """The codes of unit signals."""
        solver = SparseErrors(self.basis, self.factor, self.image_shape, self.reweight)
        places = slabs(len(signals), signals.shape[1], signals.device, 2 * CACHED)
        parts = [signals[rows].float() for rows in places]
        if self.schedule is not None:
            steps = [Step(*row) for row in self.schedule.exp()]
            return torch.cat([solver.unrolled(part, steps) for part in parts])
        codes, unfinished = zip(*map(solver.converged, parts), strict=True)
        if sum(unfinished):
            message = f"{sum(unfinished)} of {len(signals)} robust codes did not converge"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return torch.cat(codes)
