"""The run's path with labels: fit SRC, and score it on the held-out rows."""

import dataclasses
import functools
from typing import NamedTuple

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
from lista.estimators.src.classifier import SRC
from lista.estimators.src.plan import Plan
from lista.training.splits import hold_out, originals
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
    whole = clone(classifier).set_params(coder="exact", max_atoms=None, false_reject_rate=None)
    plan = whole.plan()
    plan = dataclasses.replace(plan, alpha=classifier.alpha_, whitening=classifier.whitening_)
    whole.fit_in_stages(*samples, plan, Stages())
    test = test.thinned(MAX_COMPARED_QUERIES)
    found = {"compared_samples": len(samples.rows), "compared_rows": len(test.rows)}
    return found | {
        f"accuracy_{name}": float((model.recognize(test.rows).labels == test.labels).mean())
        for name, model in (("reduced", classifier.with_exact_coder()), ("unreduced", whole))
    }


def fit(classifier: SRC, samples: Labelled, settings: Train, stages: SavedStages) -> SRC:
    distinct = samples.labels[np.unique(originals(samples.rows))]
    if len(np.unique(distinct)) == len(distinct):  # no sample to calibrate with
        classifier.set_params(false_reject_rate=None)
    return classifier.fit_in_stages(*samples, _plan(classifier, settings), stages)


def fit_half(classifier: SRC, samples: Labelled, stages: SavedStages) -> SRC | None:
    """Exact SRC that knows every other class, to whom the rest are strangers."""
    if len(classifier.classes_) < 3:
        return None
    known = samples.select(np.isin(samples.labels, classifier.classes_[::2]))
    half = clone(classifier)
    half.set_params(coder="exact", false_reject_rate=None, alpha=classifier.alpha_)
    if classifier.plan().compresses(len(samples.rows)):
        half.set_params(max_atoms=max(2, len(classifier.recognizers_[0].gallery.atoms) // 2))
    plan = dataclasses.replace(half.plan(), whitening=classifier.whitening_).narrowed(known.labels)
    return half.fit_in_stages(*known, plan, stages.within("strangers"))


def score(classifier: SRC, test: Labelled) -> tuple[dict[str, float], np.ndarray]:
    """Accuracy and speed by each coder, and the classifier's own labels."""
    models, metrics = {"exact": classifier.with_exact_coder()}, {}
    if classifier.coder == "learned":
        models |= {"network": classifier.with_network_alone(), "learned": classifier}
        metrics["teacher_share"] = float(classifier.answered_by_teacher(test.rows).mean())
    for name, model in models.items():
        model.recognize(test.rows[:1])
        seconds, found = best_of(functools.partial(model.recognize, test.rows), 0.1, least=1)
        metrics[f"queries_per_second_{name}"] = len(test.rows) / seconds
        metrics[f"accuracy_{name}"] = float((found.labels == test.labels).mean())
    metrics["rejected_share"] = float(1 - found.accepted.mean())
    return metrics, found.labels


def stranger_scores(half: SRC, test: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """Which queries are of enrolled classes, and their SCI."""
    test = test.thinned(MAX_STRANGER_QUERIES)
    return np.isin(test.labels, half.classes_), half.recognize(test.rows).sci
