"""What `SRC` is asked to fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from lista._core import checks
from lista._core.errors import InputError
from lista.estimators.src.features import FEATURES
from lista.training.train import DEFAULT_ARCH, DEFAULT_DEPTH, Recipe

CODERS = ("exact", "learned")
GALLERY_ARCH, GALLERY_DEPTH = "tied_admm", 7  # by default, where the atoms are the samples
# With more, codes are so sparse that the teacher takes no longer than a network's dense products.
MAX_NETWORK_ATOMS = 10_000


@dataclass(frozen=True)
class Plan:
    """`SRC`'s parameters, checked; see there."""

    coder: str
    alpha: float | None
    epsilon: float | None
    features: str | None
    n_components: int | None
    image_shape: Sequence[int] | None
    contrast: bool | None
    robust: bool
    reweight: bool
    blocks: Sequence[int] | None
    max_atoms: int | None
    arch: str | None
    depth: int | None
    steps: int | None
    seed: int
    device: torch.device
    false_reject_rate: float | None
    training: dict[str, Any] = field(default_factory=dict)  # more for the `Recipe`
    whitening: float = 0.0

    def __post_init__(self) -> None:
        checks.choice(self.coder, "coder", CODERS)
        for name in "alpha", "epsilon":
            if (value := getattr(self, name)) is not None and checks.number(
                value, name, zero=name == "epsilon"
            ) >= 1:
                raise InputError(
                    f"{name}={value:g} makes every code zero: samples are scaled to unit norm, "
                    f"so the largest useful {name} is 1"
                )
        for name, least in ("n_components", 1), ("max_atoms", 2), ("depth", 0), ("steps", 0):
            if getattr(self, name) is not None:
                checks.count(getattr(self, name), name, least)
        if self.false_reject_rate is not None:
            check_rate(self.false_reject_rate)
        if not isinstance(self.contrast, bool | np.bool_ | None):
            raise InputError(f"contrast must be True, False or None, not {self.contrast!r}")
        if self.features is not None:
            checks.choice(self.features, "features", FEATURES)
        given = {
            name for name, value in vars(self).items() if value is not None and value is not False
        }
        given |= {'coder="learned"'} if self.coder == "learned" else set()
        for one, others in {
            "epsilon": ("alpha", 'coder="learned"'),
            "robust": ("alpha", "epsilon", "features", "arch", "contrast"),
            "blocks": ("features",),
        }.items():
            if one in given and (clash := given.intersection(others)):
                raise InputError(f"{one} cannot be combined with {min(clash)}")
        if self.arch is not None:
            self.recipe()

    def recipe(self, compressed: bool = False) -> Recipe:
        arch, depth = self.arch or DEFAULT_ARCH, DEFAULT_DEPTH
        if self.arch is None and not compressed:
            arch, depth = GALLERY_ARCH, GALLERY_DEPTH
        depth = depth if self.depth is None else self.depth
        return Recipe(arch, depth, steps=self.steps, seed=self.seed, **self.training)

    def compresses(self, n_samples: int) -> bool:
        return self.max_atoms is not None and n_samples > self.max_atoms

    def learns(self, n_samples: int) -> bool:
        """Whether a network is trained."""
        pays = min(n_samples, self.max_atoms or n_samples) <= MAX_NETWORK_ATOMS
        return self.coder == "learned" and (pays or self.robust or self.arch is not None)

    def narrowed(self, labels: np.ndarray) -> "Plan":
        """For a refit on other samples, which may allow fewer features."""
        if self.n_components is None or self.features in ("downsample", "random"):
            return self
        most = len(np.unique(labels) if self.features == "fisherfaces" else labels) - 1
        return replace(self, n_components=max(1, min(self.n_components, most)))


def check_rate(rate: float) -> float:
    if checks.number(rate, "false_reject_rate", zero=True) >= 1:
        raise InputError(f"false_reject_rate must be under 1, not {rate}")
    return float(rate)
