"""A fitted classifier in torch: features, a gallery and a coder, for an image or each block."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista._core import storage
from lista._core.errors import ConvergenceWarning, InputError
from lista._core.storage import Tensors
from lista.encoders import Encoder
from lista.encoders.preprocessing import Preprocessing
from lista.estimators.src.gallery import Gallery
from lista.estimators.src.representation import in_cache
from lista.estimators.src.robust import RobustCoder
from lista.kernels import backend
from lista.solvers.batch import Batch
from lista.solvers.driver import solve_rows
from lista.solvers.methods import default_stopping
from lista.solvers.solve import uncertified_message

Coder = Encoder | RobustCoder | dict[str, Any]
CoderFor = Callable[[Gallery], Coder]

DIVERGED = 10.0  # times the signal's norm, in any class's residual


class Evidence(NamedTuple):
    signals: Tensor  # unit features; with a robust coder, what the code makes of them
    codes: Tensor
    residuals: Tensor
    sci: Tensor
    referred: Tensor  # whether a learned coder left the row to the teacher


class Exit(NamedTuple):
    """A query whose margin is over `margin`, once the network is `depth` deep, goes no further."""

    depth: int
    margin: float


class Referral(NamedTuple):
    """A query that takes no exit goes on to the teacher, unless its margin is over `margin`."""

    margin: float
    share: float  # of the held-out queries that did
    exits: tuple[Exit, ...] = ()

    @classmethod
    def everything(cls) -> "Referral":
        return cls(1.0, 1.0)

    @classmethod
    def restore(cls, margin: float, share: float, exits: Any = ()) -> "Referral":
        return cls(float(margin), float(share), tuple(Exit(int(d), float(m)) for d, m in exits))

    def never(self) -> "Referral":
        """With the same exits, but no teacher."""
        return Referral(-1.0, 0.0, self.exits)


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
        self._networks: dict[int, Callable[[Tensor], Tensor]] = {}
        self._layouts: dict[str, Any] = {}
        if gallery.atoms.shape[1] != preprocessing.n_features:
            raise InputError("the gallery does not fit the features")

    def __reduce__(self) -> tuple[Any, ...]:
        return Recognizer, (
            self.preprocessing,
            self.gallery,
            self.coder,
            self.pixels,
            self.referral,
        )

    @torch.no_grad()
    def signals(self, rows: Tensor) -> Tensor:
        """The same in any batch: an exit's rounding would magnify a difference in the last bit."""

        def product(left: Tensor, projection: Tensor) -> Tensor:
            return backend.run("steady_product", left, projection, self._layouts)

        rows = rows if self.pixels is None else rows[:, self.pixels]
        return in_cache(lambda part: self.preprocessing(part, product), rows)

    def examine(self, rows: Tensor) -> Evidence:
        """Each query by the first coder that is sure of it: the exits, the network, the teacher."""
        signals, referral = self.signals(rows), self.referral
        if referral is None:
            return self.code(signals)
        if referral == Referral.everything():
            return self.by_teacher(signals)
        stops: list[tuple[int | None, float]] = [*referral.exits, (None, referral.margin)]
        evidence = found = self.code(signals, stops[0][0])
        places = torch.arange(len(signals), device=signals.device)
        for number, (_, margin) in enumerate(stops, 1):
            if not len(places := places[margins(found) <= margin]):
                break
            if number < len(stops):
                found = self.code(signals[places], stops[number][0])
            else:
                found = self.by_teacher(signals[places])
            for part, better in zip(evidence, found, strict=True):
                if part is not signals:
                    part[places] = better
        return evidence

    @torch.no_grad()
    def code(self, signals: Tensor, depth: int | None = None) -> Evidence:
        """By the coder alone, or by its layers up to `depth`."""
        if isinstance(self.coder, dict):
            return self.by_teacher(signals)
        if isinstance(self.coder, RobustCoder):
            return self._measure(signals, self.coder(signals), False)
        # An exit needs a wide margin, so two digits will do for it where they are quicker.
        with torch.autocast("cpu", torch.bfloat16, enabled=depth is not None):
            codes = self._network(self.coder.depth if depth is None else depth)(signals)
        return self._measure(signals, codes.float(), False)

    @torch.no_grad()
    def by_teacher(self, signals: Tensor) -> Evidence:
        if not isinstance(program := self._teacher, dict):
            return self._measure(signals, program(signals), True)
        problem = self.gallery.problem(program.get("alpha", 1.0))
        stopping, batch = default_stopping(problem), Batch(signals.double())
        codes, gaps = solve_rows(
            problem, batch, torch.float64, stopping, epsilon=program.get("epsilon")
        )
        if not (gaps <= stopping.tol).all():
            warnings.warn(uncertified_message(gaps, stopping.tol), ConvergenceWarning, stacklevel=2)
        return self._measure(signals, codes.float(), True)

    def _network(self, depth: int) -> Callable[[Tensor], Tensor]:
        if depth not in self._networks:
            assert isinstance(self.coder, Encoder)
            with torch.autocast(self.gallery.atoms.device.type, enabled=False):
                self._networks[depth] = self.coder.frozen_at(depth)
        return self._networks[depth]

    def _measure(self, signals: Tensor, codes: Tensor, referred: bool) -> Evidence:
        if codes.shape[1] != len(self.gallery.atoms):
            raise InputError("the coder does not fit the gallery")
        if isinstance(self.coder, RobustCoder):
            signals = codes @ self.gallery.atoms
        flags = codes.new_full((len(codes),), referred, dtype=torch.bool)
        return Evidence(signals, codes, *self.gallery.measure(signals, codes), flags)

    @property
    def has_network(self) -> bool:
        coder = self.coder
        return (
            coder.schedule is not None
            if isinstance(coder, RobustCoder)
            else isinstance(coder, Encoder)
        )

    @cached_property
    def _teacher(self) -> Coder:
        """The program that a learned coder approximates."""
        coder = self.coder
        if isinstance(coder, RobustCoder) and self.has_network:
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
        referral = referral and Referral.restore(*referral)
        return cls(preprocessing, gallery, coder, tensors.get("pixels"), referral)
