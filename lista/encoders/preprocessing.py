"""What happens to a row before it is coded. It travels in the model file."""

from typing import Any

import torch
from torch import Tensor, nn

from lista._core import checks
from lista._core.errors import InputError
from lista._core.images import Layout
from lista._core.norms import row_norms
from lista._core.storage import Tensors

NORMS = ("none", "unit", "std")


class Preprocessing(nn.Module):
    """In order: project to features, remove the row's mean, and scale the row.

    Args:
        n_inputs: The length of a raw row.
        projection: (n_inputs, n_features), or None to keep the row as it is.
        center: Remove each row's own mean.
        norm: "unit" scales each row to a norm of 1, "std" to a root mean square of 1.
        layout: How the commands turn files into raw rows.
    """

    projection: Tensor | None

    def __init__(
        self,
        n_inputs: int,
        projection: Tensor | None = None,
        center: bool = False,
        norm: str = "none",
        layout: Layout | None = None,
    ) -> None:
        super().__init__()
        self.n_inputs, self.center, self.layout = n_inputs, center, layout or Layout()
        self.norm = checks.choice(norm, "norm", NORMS)
        if projection is not None and (projection.ndim != 2 or len(projection) != n_inputs):
            raise InputError(f"the projection must have {n_inputs} rows")
        self.n_features = n_inputs if projection is None else projection.shape[1]
        self.register_buffer("projection", projection)

    @property
    def is_identity(self) -> bool:
        return self.norm == "none" and not self.center and self.projection is None

    def forward(self, x: Tensor) -> Tensor:
        if self.norm != "none":  # first to a scale whose squares are safe
            largest = x.abs().amax(-1, keepdim=True).detach()
            x = x / torch.where(largest > 0, largest, 1)
        x = self._project(x)
        if self.center:
            x = x - x.mean(-1, keepdim=True)
        if self.norm != "none":
            norms = x.norm(dim=-1, keepdim=True)
            # What centring leaves of a flat row is rounding, which must not be scaled up.
            floor = torch.finfo(x.dtype).eps * self.n_features**0.5 * self.center
            x = x / torch.where(norms <= floor, torch.inf, norms)
        return x * self.n_features**0.5 if self.norm == "std" else x

    def _project(self, x: Tensor) -> Tensor:
        if self.projection is None:
            return x
        return (x.to(self.projection.dtype) @ self.projection).to(x.dtype)

    def undo(self, features: Tensor, like: Tensor | None = None) -> Tensor:
        """The shortest raw rows that have these features.

        A row's own mean and scale are not in its features: they come from the raw rows `like`.
        """
        if like is not None:
            own = self._project(like).to(features.dtype)
            mean = own.mean(-1, keepdim=True) * self.center
            if self.norm != "none":
                norms = row_norms((own - mean).reshape(-1, self.n_features)).view_as(mean)
                features = features * norms / (self.n_features**0.5 if self.norm == "std" else 1)
            features = features + mean
        if self.projection is None:
            return features
        return features @ torch.linalg.pinv(self.projection.to(features))

    def describe(self) -> tuple[dict[str, Any], Tensors]:
        names = "n_inputs", "center", "norm", "layout"
        return {name: getattr(self, name) for name in names}, dict(self.state_dict())

    @classmethod
    def restore(cls, description: dict[str, Any], tensors: Tensors) -> "Preprocessing":
        return cls(**description, projection=tensors.get("projection"))

    def extra_repr(self) -> str:
        return f"{self.n_inputs} -> {self.n_features}, center={self.center}, norm={self.norm}"
