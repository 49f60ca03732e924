"""Build the recognizers for a set of labelled samples."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import to_tensor
from lista._core.errors import InputError
from lista._core.progress import progress_bar
from lista._core.storage import Tensors
from lista.encoders.preprocessing import Preprocessing
from lista.estimators.src import learned, selection
from lista.estimators.src.blocks import block_pixels
from lista.estimators.src.features import SUPERVISED, fit_features, whitening
from lista.estimators.src.gallery import Gallery
from lista.estimators.src.plan import Plan
from lista.estimators.src.recognizer import Coder, Recognizer
from lista.estimators.src.robust import RobustCoder
from lista.estimators.src.robust_training import damaged_copies, train_robust_coder
from lista.estimators.src.trust import Trial, find_referral
from lista.training.dictionary import learn_dictionary
from lista.training.splits import hold_out, originals
from lista.training.stages import Stages

CLASS_DICTIONARY_ALPHA, CLASS_DICTIONARY_STEPS = 0.1, 40
FOLDS, MAX_HELD_OUT, DAMAGED_QUERIES = 5, 1200, 200
SPARE_SHARE, MAX_SPARE = 0.1, 1000


class Fitted(NamedTuple):
    recognizers: list[Recognizer]  # one, or one a block
    plan: Plan  # with its choices made
    sci: Tensor | None  # of held-out samples


def _class_dictionaries(signals: Tensor, classes: Tensor, plan: Plan, stages: Stages) -> Tensors:
    """An equal share of `max_atoms` for each class; one with few samples keeps them as they are."""
    assert plan.max_atoms is not None
    parts = signals.split(classes.bincount().tolist())
    share = max(1, plan.max_atoms // len(parts))
    options: dict[str, Any] = {"steps": CLASS_DICTIONARY_STEPS, "seed": plan.seed}
    atoms = []
    with progress_bar(stages.progress, "learning each class's atoms", len(parts), "class") as bar:
        for part in parts:
            if len(part) > share and part.any():
                part = learn_dictionary(part, share, CLASS_DICTIONARY_ALPHA, **options)
            atoms.append(part[:share])
            bar.update()
    sizes = torch.tensor([len(part) for part in atoms])
    return {"atoms": torch.cat(atoms), "classes": torch.arange(len(parts)).repeat_interleave(sizes)}


def _features(samples: Tensor, classes: Tensor, plan: Plan, progress: bool) -> Tensors:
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
            gallery,
            originals(samples),
            plan.seed,
            tall,
            refit if plan.features in SUPERVISED else None,
            progress,
        )
    if strength:
        matrix = whitening(signals, strength)
        found["projection"] = found["projection"] @ matrix if found else matrix
    return found | {"choice": torch.tensor([alpha or math.nan, strength], dtype=torch.float64)}


def _untrained(
    samples: Tensor, classes: Tensor, found: Tensors, n_features: int | None = None
) -> Recognizer:
    """Features and a gallery, with zero features added up to `n_features`."""
    projection = found.get("projection")
    if projection is not None and n_features is not None:
        projection = torch.nn.functional.pad(projection, (0, n_features - projection.shape[1]))
    preprocessing = Preprocessing(samples.shape[1], projection, norm="unit").to(samples.device)
    return Recognizer(
        preprocessing, Gallery(preprocessing(samples), classes, int(classes[-1]) + 1), {}
    )


def _folds(whole: Recognizer, samples: Tensor, copy_of: np.ndarray, plan: Plan) -> list[Trial]:
    """The fit as it would be without each of a few folds, with that fold's samples."""
    classes, trials = whole.gallery.classes, []
    count, wanted = max(FOLDS, math.ceil(len(samples) / MAX_HELD_OUT)), 1
    masks = whole.gallery.folds(count, plan.seed, copy_of)
    if masks and plan.coder == "learned" and not plan.robust:  # it also trains on them
        wanted = max(1, round(MAX_HELD_OUT / int(masks[0].sum())))
    for mask in masks[:wanted]:
        # Features that saw a sample would make it look easier than a query is.
        rest = samples[~mask], classes[~mask]
        found = _features(*rest, plan.narrowed(rest[1].numpy()), False)
        twin = _untrained(samples, classes, found, whole.preprocessing.n_features)
        twin.gallery = twin.gallery.without(mask)
        trials.append(Trial(twin, samples[mask]))
    return trials


def _train(
    whole: Recognizer,
    samples: Tensor,
    classes: Tensor,
    folds: list[Trial],
    plan: Plan,
    stages: Stages,
) -> Callable[[Gallery], Coder]:
    """The coder for the whole gallery, and for each fold's. One network is trained, at most."""
    gallery, shape = whole.gallery, plan.image_shape
    if plan.robust and plan.coder == "exact":
        return lambda gallery: RobustCoder.create(gallery.atoms, shape, plan.reweight)
    if plan.robust:
        length = plan.depth, plan.steps, plan.seed, stages
        return train_robust_coder(gallery, shape, plan.reweight, *length)
    if plan.coder == "exact":
        program = (
            {"alpha": plan.alpha} if plan.epsilon is None else {"epsilon": float(plan.epsilon)}
        )
        return lambda gallery: program
    assert plan.alpha is not None
    if plan.compresses(len(samples)):
        problem, recipe = gallery.problem(plan.alpha), plan.recipe(compressed=True)
        blends = learned.mixtures(whole.preprocessing(samples).float(), classes, plan.seed)
        encoder = recipe.train(problem, recipe.examples(problem, blends, stages), stages)
        return lambda gallery: encoder
    pairs = [(twin.gallery, twin.preprocessing(rows).float()) for twin, rows in folds]
    if not pairs:  # no class has a second sample, so strangers have to do
        mask = torch.arange(len(samples)) % FOLDS == 0
        pairs = [(gallery.without(mask), gallery.atoms[mask])]
    return learned.train_on_folds(pairs, plan.alpha, plan.recipe(), stages)


def _fit_one(
    samples: Tensor, classes: Tensor, copy_of: np.ndarray, plan: Plan, stages: Stages
) -> Fitted:
    learns, spare = plan.coder == "learned", samples[:0]
    if plan.compresses(len(samples)) and (learns or plan.calibrates):
        # Learned atoms hardly miss a few samples, so the real fit can be tried on those.
        share = max(min(SPARE_SHARE, MAX_SPARE / len(samples)), 1 / len(samples))
        mask = torch.from_numpy(hold_out(classes.numpy(), share, plan.seed, copy_of))
        copy_of = copy_of[~mask.numpy()]
        samples, classes, spare = samples[~mask], classes[~mask], samples[mask]
    found = stages.once("features", lambda: _features(samples, classes, plan, stages.progress))
    alpha, strength = found["choice"].tolist()
    plan = replace(plan, alpha=None if math.isnan(alpha) else alpha, whitening=strength)
    whole, trials = _untrained(samples, classes, found), []
    if plan.compresses(len(samples)):
        signals, n_classes = whole.gallery.atoms, whole.gallery.n_classes
        found = stages.once("gallery", lambda: _class_dictionaries(signals, classes, plan, stages))
        whole.gallery = Gallery(found["atoms"].to(plan.device), found["classes"], n_classes)
        trials = [Trial(whole, spare)] if len(spare) else []
    elif learns or plan.calibrates:
        trials = _folds(whole, samples, copy_of, plan)
    if plan.calibrates and not trials:
        raise InputError("false_reject_rate needs classes with more than one sample")

    coder_for = _train(whole, samples, classes, trials, plan, stages)
    for recognizer in (recognizers := {whole, *(trial.recognizer for trial in trials)}):
        recognizer.coder = coder_for(recognizer.gallery)
    if learns:
        tests = trials
        if plan.robust:
            damage = DAMAGED_QUERIES, plan.image_shape, plan.seed + 1
            tests = [Trial(twin, damaged_copies(rows, *damage)[1]) for twin, rows in trials]
        referral = find_referral(tests)
        for recognizer in recognizers:
            recognizer.referral = referral
    if not plan.calibrates:
        return Fitted([whole], plan, None)
    return Fitted([whole], plan, torch.cat([twin.examine(rows).sci for twin, rows in trials]))


def fit_recognizers(samples: np.ndarray, classes: np.ndarray, plan: Plan, stages: Stages) -> Fitted:
    """`classes` numbers the samples' classes from 0. Atoms are in order of class, then sample."""
    order = classes.argsort(stable=True)
    rows, sorted_classes = as_floats(samples[order], plan.device), torch.from_numpy(classes[order])
    copy_of = originals(rows)  # of whole images, so that all blocks hold out the same ones
    if plan.blocks is None:
        return _fit_one(rows, sorted_classes, copy_of, plan, stages)
    recognizers, sci = [], []
    for number, places in enumerate(block_pixels(plan.image_shape, plan.blocks)):
        pixels, part = torch.from_numpy(places.flatten()), replace(plan, image_shape=places.shape)
        within = stages.within(f"block{number}")
        block = _fit_one(rows[:, pixels], sorted_classes, copy_of, part, within)
        block.recognizers[0].pixels = pixels
        plan = replace(block.plan, image_shape=plan.image_shape)
        recognizers += block.recognizers
        sci += [] if block.sci is None else [block.sci]
    return Fitted(recognizers, plan, torch.stack(sci).mean(0) if sci else None)


def as_floats(rows: np.ndarray, device: torch.device) -> Tensor:
    """Float32, other than for float64 rows, whose scale may need their range."""
    return to_tensor(rows, torch.float64 if rows.dtype == np.float64 else torch.float32, device)
