"""The codes of an active-set search in plain torch, as atoms enter and leave their support."""

import torch
from torch import Tensor

HUGE = 1e30  # stands in for infinity, so that no product with zero is NaN
# Curvatures, as shares of an atom's squared norm.
FLAT = 1e-14  # under this, an atom can enter only in place of another
DEPENDENT = 1e-10  # under this, a start's atom is dropped


class Support:
    """factor.mT @ factor is the inverse of the Gram matrix on the support, and zero elsewhere.

    What there is one of for each row is a column, and `at` marks at most one atom in each row.
    """

    def __init__(self, gram: Tensor, start: Tensor) -> None:
        """Adopt the start's atoms, largest first, but not those that depend on others."""
        self.gram, self.factor = gram, gram.new_zeros(gram.shape)
        self.atoms = torch.arange(start.shape[1], device=start.device)
        self.signs = torch.zeros_like(start)
        largest = start.abs().topk(int((start != 0).sum(-1).max())).indices
        for atom in largest.T[:, :, None]:
            entries, square = self._line(atom)
            solved, explained = self._solve(entries)
            curvature = square - explained
            at = (self.atoms == atom) & (start != 0) & (curvature > DEPENDENT * square)
            self._append(atom, at, solved, curvature, start.sign())
        self.codes = start.where(self.signs != 0, 0)

    def move(self, atom: Tensor, imbalances: Tensor, newton: Tensor, moving: Tensor) -> Tensor:
        """Raise `atom` until it is in balance, or take Newton's step. Returns where it was made."""
        (entries, square), imbalance = self._line(atom), imbalances.gather(1, atom)
        heading = imbalance.sign().where(~newton, -1)
        entries, excess = entries.where(~newton, imbalances), imbalance.abs().where(~newton, 1)
        risen, made = torch.zeros_like(excess), torch.zeros_like(moving)
        while True:
            solved, explained = self._solve(entries)
            curvature, fall = (square - explained).where(~newton, 1), heading * solved
            limit = (excess / curvature).where(newton | (curvature > FLAT * square), HUGE)
            rooms = (self.codes / fall).abs().where(fall * self.signs > 0, HUGE)
            room, blocker = rooms.min(-1, keepdim=True)
            blocked = moving & (room < limit)
            arrived = moving & ~blocked & (limit < HUGE)
            length = room.where(blocked, limit.where(arrived, 0))
            codes = self.codes - length * fall
            risen, excess = risen + length, (excess - length * curvature).clamp(min=0)
            at = (self.atoms == atom) & arrived & ~newton
            self.codes = codes.where(codes * self.signs > 0, 0).where(~at, heading * risen)
            self._append(atom, at, solved, curvature, heading)
            made, moving = made | arrived, blocked
            if not moving.any():
                return made
            self._remove(blocker, (self.atoms == blocker) & blocked)

    def _line(self, atom: Tensor) -> tuple[Tensor, Tensor]:
        entries = self.gram.gather(1, self._row_of(atom))[:, 0]
        return entries, entries.gather(1, atom)

    def _row_of(self, atom: Tensor) -> Tensor:
        return atom[:, :, None].expand(-1, 1, len(self.atoms))

    def _solve(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        image = vector.where(self.signs != 0, 0)[:, None] @ self.factor.mT
        return (image @ self.factor)[:, 0], image.square().sum(-1)

    def _append(
        self, atom: Tensor, at: Tensor, solved: Tensor, curvature: Tensor, signs: Tensor
    ) -> None:
        """A Gram-Schmidt step."""
        line = ((-solved).where(~at, 1) / curvature.sqrt()).where(at.any(-1, keepdim=True), 0)
        self.factor.scatter_add_(1, self._row_of(atom), line[:, None])
        self.signs = self.signs.where(~at, signs)

    def _remove(self, atom: Tensor, at: Tensor) -> None:
        """Reflect the atom's column onto the atom's row, and clear both."""
        column = self.factor.gather(2, self._row_of(atom).mT)[:, :, 0]
        norm = column.norm(dim=-1, keepdim=True).copysign(column.gather(1, atom))
        mirror = column + norm * at
        mirror = (mirror / mirror.norm(dim=-1, keepdim=True)).where(at.any(-1, keepdim=True), 0)
        self.factor.baddbmm_(mirror[:, :, None], mirror[:, None] @ self.factor, alpha=-2)
        self.factor.masked_fill_(at[:, :, None] | at[:, None], 0)
        self.codes, self.signs = self.codes.where(~at, 0), self.signs.where(~at, 0)
