"""What dictionary learning remembers of its codes, and how that moves the atoms."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from lista.kernels.graphs import Replayed

ATOM_STEPS = 4

Product = Callable[[Tensor], Tensor]


def _curvatures(times: Product, energy: Tensor) -> Tensor:
    """A column of curvatures that bound codes.T @ codes, which `times` applies."""
    energy = energy[:, None].clamp(min=1e-30)
    probe, root = torch.ones_like(energy), energy.sqrt()
    for _ in range(4):
        probe = times(probe / root / probe.norm().clamp(min=1e-30)) / root
    return probe.norm().clamp(min=1) * energy


def _descend(atoms: Tensor, downhill: Product, curvature: Tensor, positive: bool) -> None:
    """Projected gradient steps, in place."""
    moved, rate = atoms, 1 / curvature
    for _ in range(ATOM_STEPS):
        last, moved = moved, moved.addcmul(downhill(moved), rate)
        moved = moved.clamp_(min=0) if positive else moved
        norms = moved.norm(dim=-1, keepdim=True)
        moved = (moved / norms).where(norms > 0, last)
    atoms.copy_(moved)


class DenseMoments:
    """Running sums of codes.T @ codes and codes.T @ signals, as in the paper."""

    def __init__(self, atoms: Tensor, positive: bool, state: dict[str, Tensor]) -> None:
        self.code_moments, self.cross_moments = (
            state.get(name, torch.zeros(len(atoms), width)).to(atoms)
            for name, width in zip(("code_moments", "cross_moments"), atoms.shape, strict=True)
        )
        self.energy = self.code_moments.diagonal()

        def downhill(moved: Tensor) -> Tensor:
            return self.cross_moments.addmm(self.code_moments, moved, alpha=-1)

        def improve() -> None:
            _descend(atoms, downhill, _curvatures(self.code_moments.mm, self.energy), positive)

        self._improve = Replayed(improve, lambda: [atoms], atoms.device)

    def learn(self, codes: Tensor, batch: Tensor, memory: float) -> None:
        self.code_moments.addmm_(codes.T, codes, beta=memory)
        self.cross_moments.addmm_(codes.T, batch, beta=memory)
        self._improve()

    def forget(self, idle: Tensor) -> None:
        self.code_moments.masked_fill_(idle | idle[:, None], 0)
        self.cross_moments.masked_fill_(idle[:, None], 0)

    def state(self) -> dict[str, Tensor]:
        return {"code_moments": self.code_moments, "cross_moments": self.cross_moments}


class SparseCodes(NamedTuple):
    """A CSR matrix with the product that is quick on every device."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    def mm(self, right: Tensor) -> Tensor:
        parts = self.columns, right, self.starts[:-1]
        return embedding_bag(*parts, mode="sum", per_sample_weights=self.values)

    def transposed(self, width: int) -> "SparseCodes":
        columns, order = self.columns.sort(stable=True)
        starts = torch.searchsorted(columns, torch.arange(width + 1, device=columns.device))
        rows = torch.searchsorted(self.starts, order, right=True) - 1
        return SparseCodes(starts, rows, self.values[order])


class DiagonalMoments:
    """For many atoms: only each one's energy is kept, and holds it near where it was.

    That is the diagonal of `DenseMoments`, which is nearly all of them when codes are very sparse.
    """

    def __init__(self, atoms: Tensor, positive: bool, state: dict[str, Tensor]) -> None:
        self.atoms, self.positive = atoms, positive
        self.energy = state.get("energy", torch.zeros(len(atoms))).to(atoms)

    def learn(self, codes: SparseCodes, batch: Tensor, memory: float) -> None:
        turned, held = codes.transposed(len(self.atoms)), memory * self.energy[:, None]
        fresh = turned._replace(values=turned.values.square()).mm(batch.new_ones(len(batch), 1))

        def downhill(moved: Tensor) -> Tensor:
            return turned.mm(batch - codes.mm(moved)).addcmul_(held, self.atoms - moved)

        curvature = _curvatures(lambda probe: turned.mm(codes.mm(probe)), fresh[:, 0]) + held
        _descend(self.atoms, downhill, curvature, self.positive)
        self.energy = (held + fresh)[:, 0]

    def forget(self, idle: Tensor) -> None:
        self.energy.masked_fill_(idle, 0)

    def state(self) -> dict[str, Tensor]:
        return {"energy": self.energy}
