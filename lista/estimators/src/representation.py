"""Fit what turns a sample into unit features: contrast normalisation, a projection, whitening."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lista._core.chunks import CACHED, slabs
from lista._core.errors import InputError
from lista._core.storage import Tensors
from lista.encoders.contrast import Contrast
from lista.encoders.preprocessing import Preprocessing
from lista.estimators.src import selection
from lista.estimators.src.features import SUPERVISED, fit_features, whitening
from lista.estimators.src.plan import Plan
from lista.training.splits import originals

MIN_SIDE = 12  # a smaller image has no room for both lighting and detail
BACKGROUND = 0.3  # with this share of its pixels at one extreme, an image is a drawing


def has_detail(shape: Sequence[int] | None) -> bool:
    return shape is not None and min(shape) >= MIN_SIDE


def in_cache(steps: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Float32 `steps(rows)`, a few rows at a time, so that what lies between stays small."""
    first, *others = slabs(len(rows), rows.shape[1], rows.device, 4 * CACHED)
    found = steps(rows[first]).float()
    if others:
        found, start = found.new_empty(len(rows), found.shape[1]), found
        found[first] = start
        for part in others:
            found[part] = steps(rows[part])
    return found


def _contrast(plan: Plan) -> Contrast:
    if plan.image_shape is None:
        raise InputError(
            "contrast needs image_shape, or samples of the shape (count, height, width)"
        )
    return Contrast.for_images(plan.image_shape, plan.n_components or 0).to(plan.device)


def _are_photographs(samples: Tensor) -> bool:
    some = samples[:: 1 + len(samples) // 256]
    shares = ((some == end[:, None]).float().mean(1) for end in some.aminmax(dim=1))
    return bool(torch.maximum(*shares).median() < BACKGROUND)


class _Pixels:
    """The samples as the features see them."""

    def __init__(self, samples: Tensor, classes: Tensor, contrast: bool, plan: Plan) -> None:
        if contrast:
            steps = _contrast(plan)
            samples, plan = in_cache(steps, samples), replace(plan, image_shape=steps.size)
        self.rows, self.classes, self.plan = samples, classes, plan

    def projection(self, rows: Tensor | slice, plan: Plan) -> Tensor | None:
        if plan.features is None:
            return None
        numbers = self.classes[rows].unique(return_inverse=True)[1]
        options = plan.n_components, self.rows[rows].cpu(), numbers, plan.image_shape, plan.seed
        return fit_features(plan.features, *options).to(plan.device)

    def signals(self, projection: Tensor | None) -> Tensor:
        return in_cache(Preprocessing(self.rows.shape[1], projection, norm="unit"), self.rows)

    def refit(self, rows: Tensor) -> Tensor:
        return self.signals(self.projection(rows, self.plan.narrowed(self.classes[rows].numpy())))


def fit_representation(samples: Tensor, classes: Tensor, plan: Plan, progress: bool) -> Tensors:
    """The projection, if any, and the `choice` that goes with it: alpha, whitening and contrast."""
    chooses = plan.alpha is None and plan.epsilon is None and not plan.robust
    contrasts = [bool(plan.contrast)]
    if chooses and plan.contrast is None and has_detail(plan.image_shape):
        contrasts = [True, False] if _are_photographs(samples) else [False, True]
    choice = selection.Choice(plan.alpha or math.nan, plan.whitening, contrasts[0])
    projections, views = {}, {}
    for contrast in contrasts if chooses or plan.features or plan.whitening else ():
        pixels = _Pixels(samples, classes, contrast, plan)
        projections[contrast] = projection = pixels.projection(slice(None), pixels.plan)
        if chooses or plan.whitening:
            # Features that saw a sample's label would make it look easy under every choice.
            refit = pixels.refit if plan.features in SUPERVISED else None
            views[contrast] = selection.View(pixels.signals(projection), refit)
    if chooses:
        choice = selection.choose(views, classes, originals(samples), plan.seed, progress)
    projection = projections.get(choice.contrast)
    if choice.whitening:
        matrix = whitening(views[choice.contrast].signals, choice.whitening)
        projection = matrix if projection is None else projection @ matrix
    found = {} if projection is None else {"projection": projection}
    return found | {"choice": torch.tensor(choice, dtype=torch.float64)}


def with_choice(plan: Plan, found: Tensors) -> Plan:
    alpha, strength, *contrast = found["choice"].tolist()  # a run of 0.3 saved no contrast
    alpha = None if math.isnan(alpha) else alpha
    return replace(plan, alpha=alpha, whitening=strength, contrast=any(contrast))


def preprocessing_of(
    found: Tensors, n_inputs: int, plan: Plan, n_features: int | None = None
) -> Preprocessing:
    """For a plan `with_choice`, with zero features added up to `n_features`."""
    projection, contrast = found.get("projection"), _contrast(plan) if plan.contrast else None
    if projection is not None and n_features is not None:
        projection = torch.nn.functional.pad(projection, (0, n_features - projection.shape[1]))
    return Preprocessing(n_inputs, projection, norm="unit", contrast=contrast).to(plan.device)
