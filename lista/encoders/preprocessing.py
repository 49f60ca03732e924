"""What happens to a row before it is coded. It travels in the model file."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lista._core import checks
from lista._core.errors import InputError
from lista._core.images import Layout
from lista._core.norms import row_norms
from lista._core.storage import Tensors
from lista.encoders.contrast import Contrast

NORMS = ("none", "unit", "std")

Product = Callable[[Tensor, Tensor], Tensor]


class Preprocessing(nn.Module):
    """In order: normalise the contrast, project to features, remove the row's mean, scale the row.

    Args:
        n_inputs: The length of a raw row.
        projection: A matrix from pixels to features, or None to keep the row as it is.
        center: Remove each row's own mean.
        norm: "unit" scales each row to a norm of 1, "std" to a root mean square of 1.
        layout: How the commands turn files into raw rows.
        contrast: For rows that are images.
    """

    projection: Tensor | None
    _inverted: tuple[Tensor, Tensor] | None = None  # a projection, and its pseudo-inverse

    def __init__(
        self,
        n_inputs: int,
        projection: Tensor | None = None,
        center: bool = False,
        norm: str = "none",
        layout: Layout | None = None,
        contrast: Contrast | None = None,
    ) -> None:
        super().__init__()
        self.n_inputs, self.center, self.layout = n_inputs, center, layout or Layout()
        self.norm = checks.choice(norm, "norm", NORMS)
        if contrast is not None and math.prod(contrast.shape) != n_inputs:
            raise InputError(f"images of {contrast.shape} do not have {n_inputs} pixels")
        self.contrast, width = contrast, n_inputs if contrast is None else math.prod(contrast.size)
        if projection is not None and (projection.ndim != 2 or len(projection) != width):
            raise InputError(f"the projection must have {width} rows")
        self.n_features = width if projection is None else projection.shape[1]
        self.register_buffer("projection", projection)

    @property
    def is_identity(self) -> bool:
        plain = self.projection is None and self.contrast is None
        return plain and self.norm == "none" and not self.center

    def forward(self, x: Tensor, product: Product = torch.matmul) -> Tensor:
        if self.contrast is not None:
            x = self.contrast(x)
        elif self.norm != "none":  # first to a scale whose squares are safe
            largest = x.abs().amax(-1, keepdim=True).detach()
            x = x / torch.where(largest > 0, largest, 1)
        x = self._project(x, product)
        if self.center:
            x = x - x.mean(-1, keepdim=True)
        if self.norm != "none":
            norms = x.norm(dim=-1, keepdim=True)
            # What centring leaves of a flat row is rounding, which must not be scaled up.
            floor = torch.finfo(x.dtype).eps * self.n_features**0.5 * self.center
            x = x / torch.where(norms <= floor, torch.inf, norms)
        return x * self.n_features**0.5 if self.norm == "std" else x

    def _project(self, x: Tensor, product: Product = torch.matmul) -> Tensor:
        if self.projection is None:
            return x
        return product(x.to(self.projection.dtype), self.projection).to(x.dtype)

    def undo(self, features: Tensor, like: Tensor | None = None) -> Tensor:
        """The shortest raw rows that have these features.

        A row's own mean and scale are not in its features: they come from the raw rows `like`.
        Contrast normalisation cannot be undone, so the rows are those that it would give.
        """
        if like is not None:
            like = like if self.contrast is None else self.contrast(like)
            own = self._project(like).to(features.dtype)
            mean = own.mean(-1, keepdim=True) * self.center
            if self.norm != "none":
                norms = row_norms((own - mean).reshape(-1, self.n_features)).view_as(mean)
                features = features * norms / (self.n_features**0.5 if self.norm == "std" else 1)
            features = features + mean
        if self.projection is None:
            return features
        return features @ self._inverse(self.projection).to(features)

    def _inverse(self, projection: Tensor) -> Tensor:
        """Kept while the projection is the same. Comparing is quick, and misses no edit."""
        if projection.requires_grad or torch.compiler.is_compiling():
            return torch.linalg.pinv(projection)
        kept = self._inverted
        if kept is None or kept[0].device != projection.device or not kept[0].equal(projection):
            with torch.inference_mode(False):
                wide = projection.to(torch.promote_types(projection.dtype, torch.float32))
                kept = self._inverted = projection.clone(), torch.linalg.pinv(wide)
        return kept[1]

    def describe(self) -> tuple[dict[str, Any], Tensors]:
        names = "n_inputs", "center", "norm", "layout"
        description = {name: getattr(self, name) for name in names}
        if self.contrast is not None:
            description["contrast"] = {"shape": self.contrast.shape, "size": self.contrast.size}
        return description, dict(self.state_dict())

    @classmethod
    def restore(cls, description: dict[str, Any], tensors: Tensors) -> "Preprocessing":
        if "contrast" in description:
            description = description | {"contrast": Contrast(**description["contrast"])}
        return cls(**description, projection=tensors.get("projection"))

    def extra_repr(self) -> str:
        return f"{self.n_inputs} -> {self.n_features}, center={self.center}, norm={self.norm}"
