"""The run's path with labels: fit SRC, and score it on the held-out rows."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import clone

from lista._core import checks
from lista._core.errors import InputError
from lista._core.images import stored_shape
from lista._core.memory import capacity, require_room
from lista._core.timing import best_of
from lista.cli.saved_stages import SavedStages
from lista.cli.settings import Train
from lista.cli.sources import Split
from lista.estimators.src.classifier import SRC, Recognition
from lista.estimators.src.plan import Plan
from lista.estimators.src.verdicts import judge
from lista.training.splits import hold_out
from lista.training.stages import Stages

MAX_SAMPLES, MAX_COMPARED_QUERIES = 100_000, 1000
MAX_STRANGER_QUERIES = 600
BYTES_AN_ENTRY = 24  # at least: the samples, and their sorted, scaled and held-out copies


class Labelled(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray

    def select(self, which: np.ndarray) -> "Labelled":
        return Labelled(self.rows[which], self.labels[which])

    def thinned(self, most: int) -> "Labelled":
        return self.select(np.arange(0, len(self.rows), -(-len(self.rows) // most)))


def configure(settings: Train, split: Split, device: torch.device) -> SRC:
    options = dataclasses.asdict(settings.classifier)
    del options["max_samples"]
    classifier = SRC(**options, device=str(device), random_state=settings.seed)
    classifier.set_params(image_shape=stored_shape(split.dataset.layout))
    if settings.classifier.max_samples is not None:
        checks.count(settings.classifier.max_samples, "classifier.max_samples", 2)
    elif len(split.train) > MAX_SAMPLES:
        raise InputError(
            f"SRC takes at most {MAX_SAMPLES:,} samples unasked, and there are "
            f"{len(split.train):,}: pass classifier.max_samples=N, or data.labels=none"
        )
    n_samples = min(len(split.train), settings.classifier.max_samples or MAX_SAMPLES)
    size, job = BYTES_AN_ENTRY * split.dataset.signals.shape[1], f"SRC on {n_samples:,} samples"
    require_room(n_samples * size, job, "lower classifier.max_samples or data.image_size")
    if settings.dictionary.path is None:  # otherwise these describe the encoder for that dictionary
        if settings.positive or settings.l2 or settings.data.center or settings.data.norm == "std":
            raise InputError(
                "positive, l2, data.center and data.norm do not apply to SRC, which scales each "
                "sample to unit norm; pass data.labels=none to train an encoder alone"
            )
        classifier.set_params(
            alpha=settings.alpha,
            max_atoms=settings.dictionary.n_atoms,
            arch=settings.encoder.arch,
            depth=settings.encoder.depth,
            steps=settings.training.steps,
        )
    _plan(classifier, settings)
    return classifier


def _plan(classifier: SRC, settings: Train) -> Plan:
    if settings.dictionary.path is not None:
        return classifier.plan()
    training = {"target": settings.training.target, "batch_size": settings.training.batch_size}
    return dataclasses.replace(
        classifier.plan(), training=training | {"options": settings.encoder.options}
    )


def too_large(classifier: SRC, split: Split, settings: Train) -> bool:
    """For a network of its own, so that the run's encoder needs a learned dictionary."""
    n_samples = min(len(split.train), settings.classifier.max_samples or MAX_SAMPLES)
    return classifier.coder == "learned" and not classifier.plan().learns(n_samples)


def gallery(split: Split, limit: int | None, seed: int) -> Labelled:
    assert split.dataset.labels is not None
    rows, labels = split.train, split.dataset.labels
    rows = rows[~hold_out(labels[rows], max(0, 1 - (limit or len(rows)) / len(rows)), seed)]
    return Labelled(split.dataset.signals[rows], labels[rows])


def cost_of_reducing(classifier: SRC, split: Split, test: Labelled) -> dict[str, float]:
    """If the atoms are fewer than the training samples: exact SRC with each, on the same rows."""
    n_atoms = len(classifier.recognizers_[0].gallery.atoms)
    affordable = capacity() / (4 * BYTES_AN_ENTRY * test.rows.shape[1])
    if n_atoms >= (limit := int(min(len(split.train), MAX_SAMPLES, affordable))):
        return {}
    samples = gallery(split, limit, classifier.random_state)
    whole = _refit(classifier, samples, Stages(), max_atoms=None, false_reject_rate=None)
    test = test.thinned(MAX_COMPARED_QUERIES)
    found = {"compared_samples": len(samples.rows), "compared_rows": len(test.rows)}
    return found | {
        f"accuracy_{name}": float((model.recognize(test.rows).labels == test.labels).mean())
        for name, model in (("reduced", classifier.with_exact_coder()), ("unreduced", whole))
    }


def fit(classifier: SRC, samples: Labelled, settings: Train, stages: SavedStages) -> SRC:
    return classifier.fit_in_stages(*samples, _plan(classifier, settings), stages)


def _refit(classifier: SRC, samples: Labelled, stages: Stages, **options: Any) -> SRC:
    """Exact SRC on other samples, with the choices that `classifier` made."""
    twin = clone(classifier).set_params(coder="exact", **options)
    choices = {name: getattr(classifier, f"{name}_") for name in ("alpha", "whitening", "contrast")}
    plan = dataclasses.replace(twin.plan(), **choices).narrowed(samples.labels)
    return twin.fit_in_stages(*samples, plan, stages)


class Strangers(NamedTuple):
    enrolled: np.ndarray  # for each query
    confidence: np.ndarray
    accepted: np.ndarray


def try_strangers(
    classifier: SRC, samples: Labelled, test: Labelled, stages: SavedStages
) -> Strangers | None:
    """Exact SRC that knows every other class, on queries of those and of the rest."""
    if len(classifier.classes_) < 3:
        return None
    known, options = np.isin(samples.labels, classifier.classes_[::2]), {}
    if classifier.plan().compresses(len(samples.rows)):
        options["max_atoms"] = max(2, len(classifier.recognizers_[0].gallery.atoms) // 2)
    half = _refit(classifier, samples.select(known), stages.within("strangers"), **options)
    enrolled = np.isin(test.labels, half.classes_)
    # With no held-out row of the other classes, their samples are as strange to it.
    parts = [samples.select(~known) if enrolled.all() else test.select(~enrolled)]
    parts += [test.select(enrolled)] if enrolled.any() else []
    thinned = (part.thinned(MAX_STRANGER_QUERIES) for part in parts)
    rows, labels = map(np.concatenate, zip(*thinned, strict=True))
    found = judge(half.recognizers_, rows)
    accepted = half.calibration_.accepts(found, rows, half.likeness_)
    return Strangers(np.isin(labels, half.classes_), found.confidence, accepted)


def score(classifier: SRC, test: Labelled) -> tuple[dict[str, float], np.ndarray]:
    """Accuracy and speed by each coder, and the classifier's own labels."""

    def measure(model: SRC) -> tuple[Recognition, float]:
        model.recognize(test.rows[:1])
        seconds, found = best_of(functools.partial(model.recognize, test.rows), 0.1, least=1)
        return found, len(test.rows) / seconds

    results, metrics = {"exact": measure(classifier.with_exact_coder())}, {}
    if classifier.recognizers_[0].has_network:
        results["network"] = measure(classifier.with_network_alone())
        results["learned"] = measure(classifier)
        metrics["teacher_share"] = float(classifier.answered_by_teacher(test.rows).mean())
    elif classifier.coder == "learned":
        results["learned"], metrics["teacher_share"] = results["exact"], 1.0
    for name, (found, speed) in results.items():
        metrics[f"queries_per_second_{name}"] = speed
        metrics[f"accuracy_{name}"] = float((found.labels == test.labels).mean())
    metrics["rejected_share"] = float(1 - found.accepted.mean())
    return metrics, found.labels
