"""The result of `lista.solve`, and its sparse form."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Solution:
    """Codes with a certificate for each row.

    Attributes:
        codes: (..., n_atoms), or a sparse CSR matrix with `sparse=True`.
        gap: (...), the duality gap over the objective, computed in float64 for the codes as
            returned. No code has an objective lower by more than this share.
        converged: (...), whether `gap <= tol`.

    >>> lista.solve([[3.0, 0.5]], torch.eye(2), 1.0).converged.tolist()
    [True]
    """

    codes: Tensor
    gap: Tensor
    converged: Tensor

    @property
    def infeasible(self) -> Tensor:
        """The rows that no code brings within `epsilon`. Their codes come as close as any can."""
        return self.gap.isposinf()
