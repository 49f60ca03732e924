"""A fitted classifier in torch: features, a gallery and a coder, for an image or each block."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista import storage
from lista.classifier.gallery import Gallery
from lista.classifier.robust import RobustCoder
from lista.data.preprocessing import Preprocessing
from lista.encoders import Encoder
from lista.errors import InputError
from lista.solvers.driver import solve
from lista.storage import Tensors


class Evidence(NamedTuple):
    signals: Tensor  # unit features; with a robust coder, what the code makes of them
    codes: Tensor
    residuals: Tensor
    sci: Tensor


class Recognizer:
    """`coder` is a network, or the arguments for `lista.solve`; `pixels` picks out a block."""

    def __init__(
        self,
        preprocessing: Preprocessing,
        gallery: Gallery,
        coder: Encoder | RobustCoder | dict[str, float],
        pixels: Tensor | None = None,
    ) -> None:
        self.preprocessing, self.gallery = preprocessing, gallery
        self.coder, self.pixels = coder, pixels
        if gallery.atoms.shape[1] != preprocessing.n_features:
            raise InputError("the gallery does not fit the features")

    @torch.no_grad()
    def examine(self, rows: Tensor) -> Evidence:
        rows = rows if self.pixels is None else rows[:, self.pixels]
        signals, atoms = self.preprocessing(rows).float(), self.gallery.atoms
        if isinstance(self.coder, dict):
            arguments: dict[str, Any] = self.coder
            codes = solve(signals.double(), atoms, **arguments).codes.float()
        else:
            codes = self.coder(signals)
        if codes.shape[1] != len(atoms):
            raise InputError("the coder does not fit the gallery")
        if isinstance(self.coder, RobustCoder):
            signals = codes @ atoms
        return Evidence(signals, codes, *self.gallery.measure(signals, codes))

    def exact(self) -> "Recognizer":
        """With the program that its learned coder approximates."""
        coder = self.coder
        if isinstance(coder, RobustCoder):
            coder = RobustCoder.create(self.gallery.atoms, coder.image_shape, coder.reweight)
        elif isinstance(coder, Encoder):
            coder = {"alpha": coder.alpha}
        return Recognizer(self.preprocessing, self.gallery, coder, self.pixels)

    def describe(self) -> tuple[dict[str, Any], Tensors]:
        steps, projection = self.preprocessing.describe()
        description: dict[str, Any] = {"preprocessing": steps}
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
    def restore(
        cls, description: dict[str, Any], tensors: Tensors, n_classes: int, device: torch.device
    ) -> "Recognizer":
        projection = storage.section("preprocessing", tensors)
        preprocessing = Preprocessing.restore(description["preprocessing"], projection).to(device)
        coder: Any = description.get("program")
        if "encoder" in description:
            weights = storage.section("encoder", tensors)
            coder = Encoder.restore(description["encoder"], weights).to(device)
        elif "robust" in description:
            coder = RobustCoder(**description["robust"] | storage.section("robust", tensors))
            coder = coder.to(device)
        gallery = Gallery(tensors["atoms"].to(device), tensors["classes"], n_classes)
        return cls(preprocessing, gallery, coder, tensors.get("pixels"))


def vote(evidence: list[Evidence]) -> tuple[Tensor, Tensor]:
    """Each class's score, and the SCI. Blocks vote; their residuals break ties."""
    if len(evidence) == 1:
        return -evidence[0].residuals, evidence[0].sci
    residuals = torch.stack([block.residuals for block in evidence])
    sci = torch.stack([block.sci for block in evidence])
    ballots = torch.nn.functional.one_hot(residuals.argmin(-1), residuals.shape[-1])
    # A blank block has no opinion.
    return (ballots * (sci > 0)[..., None]).sum(0) - residuals.mean(0).tanh(), sci.mean(0)
