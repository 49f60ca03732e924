"""Build the recognizers for a set of labelled samples, and others to try held-out samples on."""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.progress import progress_bar
from lista._core.storage import Tensors
from lista.encoders import Encoder
from lista.estimators.src import learned
from lista.estimators.src.blocks import block_pixels
from lista.estimators.src.calibration import Queries, too_few
from lista.estimators.src.gallery import Gallery
from lista.estimators.src.plan import Plan
from lista.estimators.src.recognizer import Coder, CoderFor, Recognizer, Referral
from lista.estimators.src.representation import (
    fit_representation,
    in_cache,
    preprocessing_of,
    with_choice,
)
from lista.estimators.src.robust import RobustCoder
from lista.estimators.src.robust_training import (
    damage,
    damaged_copies,
    robust_coder,
    train_robust_coder,
)
from lista.estimators.src.trust import Trial, find_referral
from lista.estimators.src.verdicts import as_floats
from lista.training.dictionary import learn_dictionary
from lista.training.splits import hold_out, originals
from lista.training.stages import Stages

CLASS_DICTIONARY_ALPHA, CLASS_DICTIONARY_STEPS = 0.1, 40
FOLDS, MAX_HELD_OUT, DAMAGED_QUERIES, DAMAGED_STRANGERS = 5, 1200, 200, 100
SPARE_SHARE, MAX_SPARE = 0.1, 1000
SEVERITY = 0.6  # of the damage that robust SRC should accept: half the pixels, or a third's block


class Fold(NamedTuple):
    recognizer: Recognizer  # like the real one, but it never saw the held-out samples
    held_out: Tensor


class FittedBlock(NamedTuple):
    recognizer: Recognizer
    plan: Plan  # with its choices made
    folds: list[Fold]


class Fitted(NamedTuple):
    recognizers: list[Recognizer]  # one, or one a block
    plan: Plan
    enrolled: list[Queries]  # held-out samples
    strangers: list[Queries]  # held-out classes, where the former are not enough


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


def _untrained(
    samples: Tensor, classes: Tensor, found: Tensors, plan: Plan, n_features: int | None = None
) -> Recognizer:
    preprocessing = preprocessing_of(found, samples.shape[1], plan, n_features)
    gallery = Gallery(in_cache(preprocessing, samples), classes, int(classes[-1]) + 1)
    return Recognizer(preprocessing, gallery, {})


def _folds(whole: Recognizer, samples: Tensor, copy_of: np.ndarray, plan: Plan) -> list[Fold]:
    """The fit as it would be without each of a few folds."""
    classes, folds = whole.gallery.classes, []
    masks = whole.gallery.folds(
        max(FOLDS, math.ceil(len(samples) / MAX_HELD_OUT)), plan.seed, copy_of
    )
    wanted = DAMAGED_QUERIES if plan.robust else MAX_HELD_OUT
    for mask in masks[: max(1, round(wanted / int(masks[0].sum()))) if masks else 0]:
        twin = whole
        if plan.whitening or plan.features not in (None, "downsample", "random"):
            # Features that saw a sample would make it look easier than a query is.
            narrowed = plan.narrowed(classes[~mask].numpy())
            found = fit_representation(samples[~mask], classes[~mask], narrowed, False)
            twin = _untrained(samples, classes, found, plan, whole.preprocessing.n_features)
        folds.append(Fold(Recognizer(twin.preprocessing, twin.gallery.without(mask), {}), mask))
    return folds


def _without_training(plan: Plan, learns: bool, former: Coder | None) -> CoderFor | None:
    """The coder for any gallery, if it is exact or the `former` one suits any like gallery."""
    shape, reweight = plan.image_shape, plan.reweight
    if not learns and plan.robust:
        return lambda gallery: RobustCoder.create(gallery.atoms, shape, reweight)
    if not learns:
        program = (
            {"alpha": plan.alpha} if plan.epsilon is None else {"epsilon": float(plan.epsilon)}
        )
        return lambda gallery: program
    if isinstance(former, RobustCoder) and former.schedule is not None:
        depth = len(former.schedule) - 1
        return lambda gallery: robust_coder(gallery, shape, reweight, depth, former)
    if isinstance(former, Encoder) and dict(former.named_parameters()).keys() == {*former.portable}:
        return functools.partial(learned.moved, former)
    return None


def _train(
    whole: Recognizer,
    samples: Tensor,
    classes: Tensor,
    trials: list[Trial],
    plan: Plan,
    stages: Stages,
) -> list[CoderFor]:
    """Coders for the whole gallery, and for each trial's. One network is trained."""
    gallery = whole.gallery
    if plan.robust:
        length = plan.depth, plan.steps, plan.seed, stages
        return [train_robust_coder(gallery, plan.image_shape, plan.reweight, *length)]
    assert plan.alpha is not None
    if len(gallery.atoms) < len(samples):
        problem, recipe = gallery.problem(plan.alpha), plan.recipe(compressed=True)
        blends = learned.mixtures(whole.signals(samples), classes, plan.seed)
        encoder = recipe.train(problem, recipe.examples(problem, blends, stages), stages)
        return [lambda gallery: encoder]
    pairs = [(twin.gallery, twin.signals(rows)) for twin, rows in trials]
    if not pairs:  # no class has a second sample, so strangers have to do
        mask = torch.arange(len(samples)) % FOLDS == 0
        pairs = [(gallery.without(mask), gallery.atoms[mask])]
    return [*learned.train_on_folds(pairs, plan.alpha, plan.recipe(), stages)]


def _fit_block(
    every: Tensor,
    classes: Tensor,
    copy_of: np.ndarray | None,
    plan: Plan,
    stages: Stages,
    former: Recognizer | None,
) -> FittedBlock:
    """Without `copy_of`, no sample is held out, and the `former` recognizer's referral stays."""
    learns, compresses = plan.learns(len(every)), plan.compresses(len(every))
    samples, spare = every, torch.zeros(len(every), dtype=torch.bool)
    if compresses and copy_of is not None:
        # Learned atoms hardly miss a few samples, so the real fit can be tried on those.
        share = max(min(SPARE_SHARE, MAX_SPARE / len(samples)), 1 / len(samples))
        spare = torch.from_numpy(hold_out(classes.numpy(), share, plan.seed, copy_of))
        samples, classes = samples[~spare], classes[~spare]
    found = stages.once(
        "features", lambda: fit_representation(samples, classes, plan, stages.progress)
    )
    plan = with_choice(plan, found)
    whole, folds = _untrained(samples, classes, found, plan), []
    if plan.compresses(len(samples)):
        signals, n_classes = whole.gallery.atoms, whole.gallery.n_classes
        found = stages.once("gallery", lambda: _class_dictionaries(signals, classes, plan, stages))
        whole.gallery = Gallery(found["atoms"].to(plan.device), found["classes"], n_classes)
    if compresses:
        folds = [Fold(whole, spare)] if spare.any() else []
    elif copy_of is not None:
        folds = _folds(whole, samples, copy_of, plan)

    trials = [Trial(twin, every[held_out]) for twin, held_out in folds]
    known = _without_training(plan, learns, former.coder if former else None)
    coders = [known] if known else _train(whole, samples, classes, trials, plan, stages)
    coder_for, referral = coders[0], Referral.everything() if plan.coder == "learned" else None
    if learns and copy_of is None:
        referral = former.referral if former else None
    elif learns:
        if plan.robust:
            options = DAMAGED_QUERIES, plan.image_shape, plan.seed + 1
            trials = [Trial(twin, damaged_copies(rows, *options)[1]) for twin, rows in trials[:1]]
        coder_for, referral = find_referral(trials, coders)
    for recognizer in {whole, *(twin for twin, _ in folds)}:
        recognizer.coder, recognizer.referral = coder_for(recognizer.gallery), referral
    return FittedBlock(whole, plan, folds)


def needs_training(plan: Plan, n_samples: int, former: list[Recognizer] | None) -> bool:
    if not plan.learns(n_samples):
        return False
    return (
        not former
        or plan.compresses(n_samples)
        or not _without_training(plan, True, former[0].coder)
    )


def _held_out(
    blocks: list[FittedBlock],
    samples: np.ndarray,
    classes: np.ndarray,
    order: np.ndarray,
    plan: Plan,
) -> tuple[list[Queries], list[Queries]]:
    """The samples that the folds lack; and strangers, if those are few or damage is expected."""

    def queries(recognizers: list[Recognizer], hidden: np.ndarray, most: int) -> Queries:
        chosen = np.flatnonzero(hidden)[:: -(-hidden.sum() // most)]
        rows, truth = samples[chosen], classes[chosen]
        if plan.robust:
            rows = damage(rows.astype(np.float64), plan.image_shape, plan.seed + 2, SEVERITY)
        return Queries(recognizers, rows, truth, hidden)

    enrolled, strangers, places = [], [], order.argsort()
    for folds in zip(*(block.folds for block in blocks), strict=True):
        hidden = folds[0].held_out.numpy()[places]
        enrolled.append(queries([twin for twin, _ in folds], hidden, 2 * MAX_HELD_OUT))
    rate, n_enrolled = plan.false_reject_rate, sum(len(part.rows) for part in enrolled)
    if rate and (plan.robust or too_few(n_enrolled, rate)):
        count = max(FOLDS, math.ceil(len(samples) / MAX_HELD_OUT))
        n_parts = min(FOLDS, classes.max() + 1, max(1, MAX_HELD_OUT * count // len(samples)))
        most = DAMAGED_STRANGERS // n_parts if plan.robust else 2 * MAX_HELD_OUT
        for part in range(n_parts):
            recognizers = []
            for whole in (block.recognizer for block in blocks):
                gallery = whole.gallery.without(whole.gallery.classes % count == part)
                teacher = _without_training(plan, False, None)
                assert teacher is not None
                recognizers.append(
                    Recognizer(whole.preprocessing, gallery, teacher(gallery), whole.pixels)
                )
            strangers.append(queries(recognizers, classes % count == part, most))
    return enrolled, strangers


def fit_recognizers(
    samples: np.ndarray,
    classes: np.ndarray,
    plan: Plan,
    stages: Stages,
    holds_out: bool,
    former: list[Recognizer] | None = None,
) -> Fitted:
    """`classes` numbers the samples' classes from 0. Atoms are in order of class, then sample.

    The `former` recognizers, of a like gallery, hand on their networks' numbers if they can.
    """
    order = classes.argsort(stable=True)
    rows, sorted_classes = as_floats(samples[order], plan.device), torch.from_numpy(classes[order])
    # Of whole images, so that all blocks hold out the same ones.
    copy_of, blocks = originals(rows) if holds_out else None, []
    if plan.blocks is None:
        blocks.append(
            _fit_block(rows, sorted_classes, copy_of, plan, stages, former[0] if former else None)
        )
    else:
        for number, places in enumerate(block_pixels(plan.image_shape, plan.blocks)):
            pixels, within = torch.from_numpy(places.flatten()), stages.within(f"block{number}")
            part = replace(blocks[-1].plan if blocks else plan, image_shape=places.shape)
            before = former[number] if former else None
            blocks.append(
                block := _fit_block(rows[:, pixels], sorted_classes, copy_of, part, within, before)
            )
            for recognizer in block.recognizer, *(fold.recognizer for fold in block.folds):
                recognizer.pixels = pixels
    plan = replace(blocks[-1].plan, image_shape=plan.image_shape)
    held_out = _held_out(blocks, samples, classes, order, plan) if holds_out else ([], [])
    return Fitted([block.recognizer for block in blocks], plan, *held_out)
