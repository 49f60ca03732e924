"""Build the recognizers for a set of labelled samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista import checks
from lista.atoms import Atoms
from lista.classifier import learned, selection
from lista.classifier.blocks import block_pixels
from lista.classifier.gallery import Gallery
from lista.classifier.recognizer import Recognizer
from lista.classifier.robust import RobustCoder
from lista.classifier.robust_training import train_robust_coder
from lista.data.features import FEATURES, SUPERVISED, fit_features, whitening
from lista.data.preprocessing import Preprocessing
from lista.dictionary import learn_dictionary
from lista.encoders.tied_admm import TiedADMM
from lista.errors import InputError
from lista.problem import Problem
from lista.storage import Tensors
from lista.training.stages import Stages
from lista.training.train import DEFAULT_ARCH, DEFAULT_DEPTH, Recipe

CLASS_DICTIONARY_ALPHA, CLASS_DICTIONARY_STEPS = 0.1, 40


@dataclass(frozen=True)
class Plan:
    """`SRC`'s parameters, checked; see there."""

    coder: str
    alpha: float | None
    epsilon: float | None
    features: str | None
    n_components: int | None
    image_shape: Sequence[int] | None
    robust: bool
    reweight: bool
    blocks: Sequence[int] | None
    max_atoms: int | None
    arch: str | None
    depth: int | None
    steps: int | None
    seed: int
    device: torch.device
    training: dict[str, Any] = field(default_factory=dict)  # more for the `Recipe` of `arch`
    whitening: float = 0.0

    def __post_init__(self) -> None:
        checks.choice(self.coder, "coder", ("exact", "learned"))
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
        if self.features is not None:
            checks.choice(self.features, "features", FEATURES)
        given = {
            name for name, value in vars(self).items() if value is not None and value is not False
        }
        given |= {'coder="learned"'} if self.coder == "learned" else set()
        for one, others in {
            "epsilon": ("alpha", 'coder="learned"'),
            "robust": ("alpha", "epsilon", "features", "arch"),
            "blocks": ("features",),
        }.items():
            if one in given and (clash := given.intersection(others)):
                raise InputError(f"{one} cannot be combined with {min(clash)}")
        if self.arch is not None:
            self.recipe()

    def recipe(self) -> Recipe:
        depth = DEFAULT_DEPTH if self.depth is None else self.depth
        return Recipe(
            self.arch or DEFAULT_ARCH, depth, steps=self.steps, seed=self.seed, **self.training
        )

    def compresses(self, n_samples: int) -> bool:
        return self.max_atoms is not None and n_samples > self.max_atoms

    def narrowed(self, labels: np.ndarray) -> "Plan":
        """For a refit on other samples, which may allow fewer features."""
        if self.n_components is None or self.features in ("downsample", "random"):
            return self
        most = len(np.unique(labels) if self.features == "fisherfaces" else labels) - 1
        return replace(self, n_components=max(1, min(self.n_components, most)))


def _class_dictionaries(signals: Tensor, classes: Tensor, plan: Plan) -> Tensors:
    """An equal share of `max_atoms` for each class; one with few samples keeps them as they are."""
    assert plan.max_atoms is not None
    parts = signals.split(classes.bincount().tolist())
    share = max(1, plan.max_atoms // len(parts))
    options: dict[str, Any] = {"steps": CLASS_DICTIONARY_STEPS, "seed": plan.seed}
    atoms = [
        learn_dictionary(part, share, CLASS_DICTIONARY_ALPHA, **options)
        if len(part) > share and part.any()
        else part[:share]
        for part in parts
    ]
    sizes = torch.tensor([len(part) for part in atoms])
    return {"atoms": torch.cat(atoms), "classes": torch.arange(len(parts)).repeat_interleave(sizes)}


def _features(samples: Tensor, classes: Tensor, plan: Plan) -> Tensors:
    """The projection, if any, with the alpha and whitening that were chosen along with it."""

    def fitted(rows: Tensor | slice, plan: Plan) -> tuple[Tensors, Tensor]:
        found = {}
        if plan.features is not None:
            numbers = classes[rows].unique(return_inverse=True)[1]
            options = plan.n_components, samples[rows].cpu(), numbers, plan.image_shape, plan.seed
            found["projection"] = fit_features(plan.features, *options).to(plan.device)
        preprocessing = Preprocessing(samples.shape[1], found.get("projection"), norm="unit")
        return found, preprocessing(samples).float()

    def refit(rows: Tensor) -> Tensor:
        return fitted(rows, plan.narrowed(classes[rows].numpy()))[1]

    (found, signals), alpha, strength = fitted(slice(None), plan), plan.alpha, plan.whitening
    if alpha is None and plan.epsilon is None and not plan.robust:
        gallery, tall = (
            Gallery(signals, classes, int(classes[-1]) + 1),
            len(signals) > signals.shape[1],
        )
        # Features that saw a sample's label would make it look easy under every alpha.
        alpha, strength = selection.choose(
            gallery, plan.seed, tall, refit if plan.features in SUPERVISED else None
        )
    if strength:
        matrix = whitening(signals, strength)
        found["projection"] = found["projection"] @ matrix if found else matrix
    return found | {"choice": torch.tensor([alpha or math.nan, strength], dtype=torch.float64)}


def _fit_one(
    samples: Tensor, classes: Tensor, plan: Plan, stages: Stages
) -> tuple[Recognizer, Plan]:
    found = stages.once("features", lambda: _features(samples, classes, plan))
    alpha, strength = found["choice"].tolist()
    plan = replace(plan, alpha=None if math.isnan(alpha) else alpha, whitening=strength)
    preprocessing = Preprocessing(samples.shape[1], found.get("projection"), norm="unit").to(
        plan.device
    )
    signals, n_classes = preprocessing(samples).float(), int(classes[-1]) + 1
    gallery = Gallery(signals, classes, n_classes)
    if compressed := plan.compresses(len(signals)):
        found = stages.once("gallery", lambda: _class_dictionaries(signals, classes, plan))
        gallery = Gallery(found["atoms"].to(plan.device), found["classes"], n_classes)

    coder: Any = {"alpha": alpha} if plan.epsilon is None else {"epsilon": float(plan.epsilon)}
    length = plan.depth, plan.steps, plan.seed, stages
    if plan.robust and plan.coder == "exact":
        coder = RobustCoder.create(gallery.atoms, plan.image_shape, plan.reweight)
    elif plan.robust:
        coder = train_robust_coder(gallery, plan.image_shape, plan.reweight, *length)
    elif plan.coder == "learned" and plan.arch is None and not compressed:
        coder = learned.train_on_folds(gallery, alpha, *length)
    elif plan.coder == "learned":
        problem, recipe = Problem(Atoms(gallery.atoms), alpha), plan.recipe()
        examples = recipe.examples(problem, learned.mixtures(signals, classes, plan.seed), stages)
        coder = recipe.train(problem, examples, stages.hooks("encoder"))
    return Recognizer(preprocessing, gallery, coder), plan


def fit_recognizers(
    samples: np.ndarray, classes: np.ndarray, plan: Plan, stages: Stages
) -> tuple[list[Recognizer], Plan]:
    """One recognizer, or one a block; and the plan with its choices made.

    `classes` numbers the samples' classes from 0. Atoms are in order of class, then of sample.
    """
    order = classes.argsort(stable=True)
    rows, sorted_classes = as_floats(samples[order], plan.device), torch.from_numpy(classes[order])
    if plan.blocks is None:
        recognizer, plan = _fit_one(rows, sorted_classes, plan, stages)
        return [recognizer], plan
    recognizers = []
    for number, places in enumerate(block_pixels(plan.image_shape, plan.blocks)):
        pixels, part = torch.from_numpy(places.flatten()), replace(plan, image_shape=places.shape)
        recognizer, part = _fit_one(
            rows[:, pixels], sorted_classes, part, stages.within(f"block{number}")
        )
        recognizer.pixels, plan = pixels, replace(part, image_shape=plan.image_shape)
        recognizers.append(recognizer)
    return recognizers, plan


def fit_twins(
    recognizers: list[Recognizer],
    samples: np.ndarray,
    classes: np.ndarray,
    plan: Plan,
    stages: Stages,
) -> list[Recognizer]:
    """Recognizers for other samples. A network that can be carried over is, to keep its SCI."""
    coders: list[Any] = [recognizer.coder for recognizer in recognizers]
    plan = plan.narrowed(classes)
    if not isinstance(coders[0], TiedADMM):
        return fit_recognizers(samples, classes, plan, stages)[0]
    twins, _ = fit_recognizers(samples, classes, replace(plan, coder="exact"), stages)
    for twin, coder in zip(twins, coders, strict=True):
        twin.coder = learned.carry_over(coder, twin.gallery)
    return twins


def as_floats(rows: np.ndarray, device: torch.device) -> Tensor:
    """Float32, other than for float64 rows, whose scale may need their range."""
    return checks.to_tensor(
        rows, torch.float64 if rows.dtype == np.float64 else torch.float32, device
    )
