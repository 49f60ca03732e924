"""The lasso: its objective and its duality gap."""

from typing import NamedTuple

import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, Rows, to_tensor
from lista._core.devices import Device, device_of, resolve_device
from lista._core.errors import InputError
from lista._core.norms import row_scales
from lista.kernels import warm_start
from lista.kernels.gap import objective_and_gap
from lista.problem.dictionary import Atoms, cached_atoms


class Certificate(NamedTuple):
    objective: Tensor  # over the row's scale squared, so that it cannot overflow
    gap: Tensor  # over the objective


class Problem(NamedTuple):
    """min |x - z @ D|^2 / 2 + alpha * weights @ |z| + l2 * |z|^2 / 2, perhaps with z >= 0."""

    atoms: Atoms
    alpha: float
    positive: bool = False
    weights: Tensor | None = None

    @classmethod
    def create(
        cls,
        dictionary: ArrayLike,
        alpha: float,
        *,
        positive: bool = False,
        weights: ArrayLike | None = None,
        l2: float = 0.0,
        device: Device = None,
    ) -> "Problem":
        """Check a user's arguments. The device defaults to the dictionary's."""
        alpha, l2 = checks.number(alpha, "alpha"), checks.number(l2, "l2", zero=True)
        device = resolve_device(device, device_of(dictionary))
        atoms = cached_atoms(dictionary, l2, device)
        if weights is not None:
            weights = to_tensor(checks.as_real(weights, "weights"), torch.float64, device)
            if weights.shape != (atoms.n_atoms,):
                shape = tuple(weights.shape)
                raise InputError(f"weights must have the shape ({atoms.n_atoms},), not {shape}")
            if not (weights.isfinite() & (weights > 0)).all():
                raise InputError("weights must all be finite and positive")
        return cls(atoms, alpha, bool(positive), weights)

    @property
    def dictionary(self) -> Tensor:
        return self.atoms.dictionary

    @property
    def suits_admm(self) -> bool:
        """Non-negative codes stay very sparse on atoms that all point one way, as faces do."""
        atoms = self.atoms
        if self.positive and atoms.alignment > 0.5:
            return False
        return warm_start.suits(atoms.n_atoms, atoms.n_features)

    def thresholds(self, alpha: Tensor | None = None) -> Tensor:
        """alpha * weights, to broadcast against codes. `alpha` may be a column, one a row."""
        level = self.dictionary.new_tensor(self.alpha) if alpha is None else alpha
        return level if self.weights is None else level * self.weights

    def pull(self, correlations: Tensor) -> Tensor:
        """How hard each correlation pulls its code away from zero, in a direction it may take."""
        return correlations.clamp(min=0) if self.positive else correlations.abs()

    def residuals(self, signals: Tensor, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        residuals = signals - codes @ self.dictionary.to(codes.dtype)
        return residuals if mask is None else torch.where(mask, residuals, 0)

    def objective(self, signals: Tensor, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each row's objective, in the codes' type; gradients flow."""
        loss = self.residuals(signals, codes, mask).square().sum(-1)
        if self.atoms.l2:
            loss = loss + self.atoms.l2 * codes.square().sum(-1)
        return loss / 2 + (self.thresholds().to(codes.dtype) * codes.abs()).sum(-1)

    def largest_useful_alpha(self, signals: Tensor) -> Tensor:
        """For each row, the alpha at and above which its code is zero."""
        pull = self.pull(signals.double() @ self.dictionary.T)
        return (pull if self.weights is None else pull / self.weights).amax(-1)

    def typical_rho(self, signals: Tensor) -> float:
        """The ridge, on unit atoms, at which ADMM codes such signals soonest."""
        depth = (self.largest_useful_alpha(signals) / self.alpha).clamp(1, 1e30)
        return float(warm_start.penalty(depth.mean()))

    def certify(
        self,
        signals: Tensor,
        codes: Tensor,
        mask: Tensor | None = None,
        alpha: Tensor | None = None,
    ) -> Certificate:
        """Bound how far any codes are from optimal, in float64."""
        signals = signals.double() if mask is None else torch.where(mask, signals.double(), 0)
        scales = row_scales(signals)
        codes, thresholds = codes.double() / scales, self.thresholds(alpha) / scales
        residuals = self.residuals(signals / scales, codes, mask)
        correlations = residuals @ self.dictionary.T
        loss = residuals.square().sum(-1)
        if self.atoms.l2:
            correlations -= self.atoms.l2 * codes
            loss += self.atoms.l2 * codes.square().sum(-1)
        objective, gap = objective_and_gap(
            loss,
            (thresholds * codes.abs()).sum(-1),
            (codes * correlations).sum(-1),
            1 / (self.pull(correlations) / thresholds).amax(-1).clamp(min=1),
        )
        gap = torch.where(objective == 0, 0, gap.abs() / objective)
        if self.positive:
            gap = torch.where((codes < 0).any(-1), torch.inf, gap)
        return Certificate(objective, gap)

    def all_zero_message(self, signals: Rows, mask: Rows | None = None) -> str | None:
        """Say so if alpha alone makes every code zero."""
        largest, step = 0.0, max(1, 2**18 // max(self.dictionary.shape))
        for start in range(0, len(signals), step):
            part = to_tensor(signals[start : start + step], None, self.atoms.device)
            if mask is not None:
                part = part.where(to_tensor(mask[start : start + step], None, part.device), 0)
            largest = max(largest, float(self.largest_useful_alpha(part).max()))
            if largest > self.alpha:
                return None
        if largest == 0:
            return None
        return (
            f"alpha={self.alpha:g} makes every code zero: "
            f"the largest useful alpha for these signals is {largest:.6g}"
        )

    def require_some_codes(self, signals: Rows) -> None:
        """Refuse to learn from signals whose codes are all zero."""
        if message := self.all_zero_message(signals):
            raise InputError(message)
        if not any(signals[start : start + 4096].any() for start in range(0, len(signals), 4096)):
            raise InputError("every signal is zero, so there is nothing to learn")
