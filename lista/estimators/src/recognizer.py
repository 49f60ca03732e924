"""A fitted classifier in torch: features, a gallery and a coder, for an image or each block."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista._core import storage
from lista._core.errors import InputError
from lista._core.storage import Tensors
from lista.encoders import Encoder
from lista.encoders.preprocessing import Preprocessing
from lista.estimators.src.gallery import Gallery
from lista.estimators.src.robust import RobustCoder
from lista.solvers.solve import solve

Coder = Encoder | RobustCoder | dict[str, Any]

DIVERGED = 10.0  # times the signal's norm, in any class's residual


class Evidence(NamedTuple):
    signals: Tensor  # unit features; with a robust coder, what the code makes of them
    codes: Tensor
    residuals: Tensor
    sci: Tensor
    referred: Tensor  # whether a learned coder left the row to the teacher


class Referral(NamedTuple):
    """A query goes from a learned coder to the teacher unless its margin is over `margin`."""

    margin: float
    share: float  # of the held-out queries that did

    @classmethod
    def everything(cls) -> "Referral":
        return cls(1.0, 1.0)


def margins(evidence: Evidence, classes: Tensor | None = None) -> Tensor:
    """How far a class's residual, by default the best one's, is under all others: from 0 to 1.

    The empty code competes too, and a code that has diverged has no margin.
    """
    residuals, norms = evidence.residuals, evidence.signals.norm(dim=1, keepdim=True)
    chosen = (residuals.argmin(1) if classes is None else classes)[:, None]
    rival = residuals.scatter(1, chosen, norms).amin(1)
    found = (1 - residuals.gather(1, chosen)[:, 0] / rival).clamp(min=0)
    return found.where((residuals < DIVERGED * norms).all(1) & (rival > 0), 0)


class Recognizer:
    """`coder` is a network, or the arguments for `lista.solve`; `pixels` picks out a block.

    Without a `referral`, the coder answers every query.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        gallery: Gallery,
        coder: Coder,
        pixels: Tensor | None = None,
        referral: Referral | None = None,
    ) -> None:
        self.preprocessing, self.gallery = preprocessing, gallery
        self.coder, self.pixels, self.referral = coder, pixels, referral
        if gallery.atoms.shape[1] != preprocessing.n_features:
            raise InputError("the gallery does not fit the features")

    @torch.no_grad()
    def examine(self, rows: Tensor) -> Evidence:
        rows = rows if self.pixels is None else rows[:, self.pixels]
        signals = self.preprocessing(rows).float()
        if self.referral == Referral.everything():
            return self._code(signals, self._teacher)
        evidence = self._code(signals, self.coder)
        if self.referral is not None:
            doubtful = (margins(evidence) <= self.referral.margin).nonzero()[:, 0]
            if len(doubtful):
                exact = self._code(signals[doubtful], self._teacher)
                for part, better in zip(evidence, exact, strict=True):
                    part[doubtful] = better
        return evidence

    def _code(self, signals: Tensor, coder: Coder) -> Evidence:
        atoms = self.gallery.atoms
        if isinstance(coder, dict):
            codes = solve(signals.double(), self.gallery.prepared, **coder).codes.float()
        else:
            codes = coder(signals)
        if codes.shape[1] != len(atoms):
            raise InputError("the coder does not fit the gallery")
        if isinstance(coder, RobustCoder):
            signals = codes @ atoms
        referred = codes.new_full((len(codes),), coder is not self.coder, dtype=torch.bool)
        return Evidence(signals, codes, *self.gallery.measure(signals, codes), referred)

    @cached_property
    def _teacher(self) -> Coder:
        """The program that a learned coder approximates."""
        coder = self.coder
        if isinstance(coder, RobustCoder):
            return RobustCoder.create(self.gallery.atoms, coder.image_shape, coder.reweight)
        return {"alpha": coder.alpha} if isinstance(coder, Encoder) else coder

    def exact(self) -> "Recognizer":
        return Recognizer(self.preprocessing, self.gallery, self._teacher, self.pixels)

    def to(self, device: torch.device) -> "Recognizer":
        """This one if it is there, and otherwise a copy."""
        if (gallery := self.gallery).atoms.device == device:
            return self
        preprocessing, coder = copy.deepcopy((self.preprocessing, self.coder))
        coder = coder if isinstance(coder, dict) else coder.to(device)
        gallery = Gallery(gallery.atoms.to(device), gallery.classes, gallery.n_classes)
        return Recognizer(preprocessing.to(device), gallery, coder, self.pixels, self.referral)

    def describe(self) -> tuple[dict[str, Any], Tensors]:
        steps, projection = self.preprocessing.describe()
        description: dict[str, Any] = {"preprocessing": steps, "referral": self.referral}
        tensors = storage.prefixed("preprocessing", projection)
        tensors |= {"atoms": self.gallery.atoms, "classes": self.gallery.classes}
        if self.pixels is not None:
            tensors["pixels"] = self.pixels
        if isinstance(coder := self.coder, Encoder):
            description["encoder"], weights = coder.describe()
            tensors |= storage.prefixed("encoder", weights)
        elif isinstance(coder, RobustCoder):
            description["robust"] = {"image_shape": coder.image_shape, "reweight": coder.reweight}
            weights = dict(coder.named_buffers()) | dict(coder.named_parameters())
            tensors |= storage.prefixed("robust", weights)
        else:
            description["program"] = coder
        return description, tensors

    @classmethod
    def restore(cls, description: dict[str, Any], tensors: Tensors, n_classes: int) -> "Recognizer":
        projection = storage.section("preprocessing", tensors)
        preprocessing = Preprocessing.restore(description["preprocessing"], projection)
        coder: Any = description.get("program")
        if "encoder" in description:
            weights = storage.section("encoder", tensors)
            coder = Encoder.restore(description["encoder"], weights)
        elif "robust" in description:
            coder = RobustCoder(**description["robust"] | storage.section("robust", tensors))
        gallery = Gallery(tensors["atoms"], tensors["classes"], n_classes)
        referral = description.get("referral")  # format version 1 has none
        referral = referral and Referral(*map(float, referral))
        return cls(preprocessing, gallery, coder, tensors.get("pixels"), referral)


def vote(evidence: list[Evidence]) -> tuple[Tensor, Tensor]:
    """Each class's score, and the SCI. Blocks vote; their residuals break ties."""
    if len(evidence) == 1:
        return -evidence[0].residuals, evidence[0].sci
    residuals = torch.stack([block.residuals for block in evidence])
    sci = torch.stack([block.sci for block in evidence])
    ballots = torch.nn.functional.one_hot(residuals.argmin(-1), residuals.shape[-1])
    # A blank block has no opinion.
    return (ballots * (sci > 0)[..., None]).sum(0) - residuals.mean(0).tanh(), sci.mean(0)
