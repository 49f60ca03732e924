"""Set the rule that accepts a query, and the scale of probabilities, from held-out samples."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from lista._core.errors import ConvergenceWarning
from lista.estimators.src.likeness import Likeness
from lista.estimators.src.recognizer import Recognizer
from lista.estimators.src.verdicts import Verdicts, judge

LIKENESS_SHARE = 0.2  # of the false rejects, which a query's likeness may account for
HEADROOM = 1.2  # on the likeness that noise reached
# In few dimensions noise looks as alike as a query does, so it sets the floor only up to this share
# of a good query's likeness. Under MIN_QUERIES held-out samples, a good query is a perfect one.
NOISE_LIMIT, MIN_QUERIES = 0.6, 20
UNTESTED_SHARPNESS = 15.0  # about what faces and digits get


class Calibration(NamedTuple):
    """A query is accepted if its `measure` is above 0, and it and its likeness reach these."""

    measure: str = "sci"  # or "confidence"
    threshold: float = 0.0
    likeness: float = 0.0
    sharpness: float | None = None  # turns the classes' scores into logits

    def accepts(self, verdicts: Verdicts, rows: np.ndarray, likeness: Likeness) -> np.ndarray:
        value = verdicts.sci if self.measure == "sci" else verdicts.confidence
        accepted = (value >= self.threshold) & (value > 0)
        if self.likeness and accepted.any():
            places = slice(None) if accepted.all() else np.flatnonzero(accepted)
            accepted[places] = (
                likeness(rows[places], verdicts.scores[places].argmax(1)) >= self.likeness
            )
        return accepted

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores.astype(np.float64) * (self.sharpness or UNTESTED_SHARPNESS), 1)


class Queries(NamedTuple):
    """Rows, with recognizers that never saw them."""

    recognizers: list[Recognizer]
    rows: np.ndarray
    classes: np.ndarray | None = None  # where they are known
    hidden: np.ndarray | None = None  # which of the samples the recognizers lack

    def by_teacher(self) -> "Queries":
        return self._replace(recognizers=[part.exact() for part in self.recognizers])


def too_few(count: int, rate: float) -> bool:
    """Whether even the lowest of so many scores would reject more than `rate`."""
    return rate * (count + 1) < 1


def _quantile(values: np.ndarray, share: float) -> float:
    """The k-th lowest of n scores is above a share of k / (n + 1) of new ones like them."""
    return float(np.quantile(values, share, method="weibull"))


def _judged(queries: Queries) -> Verdicts:
    # A gallery that lacks some samples may be unable to meet an epsilon.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return judge(queries.recognizers, queries.rows)


def _floor(alike: np.ndarray, chance: float | None, rate: float) -> float:
    if chance is None:
        return 0.0
    good = _quantile(alike, 0.75) if len(alike) >= MIN_QUERIES else 1.0
    floor, share = min(HEADROOM * chance, NOISE_LIMIT * good), LIKENESS_SHARE * rate
    return floor if too_few(len(alike), share) else max(floor, _quantile(alike, share))


def confidences(queries: list[Queries]) -> np.ndarray:
    return np.concatenate([[], *(_judged(part).confidence for part in queries)])


def _threshold(
    confidence: np.ndarray, alike: np.ndarray, strangers: np.ndarray, rate: float
) -> float:
    """`alike` says which of the enrolled queries their likeness lets through."""
    if not rate:
        return 0.0
    if too_few(len(confidence), rate):
        # The rate cannot be measured, so it is spent on strangers. No known query is turned away.
        limits = [_quantile(strangers, 1 - rate)] if len(strangers) else []
        return float(min([*limits, *confidence]))
    found = max(_quantile(confidence * alike, rate), _quantile(confidence, rate / 2))
    # Where the strangers stay well below, half the way to them is left for harder queries.
    return min(found, (found + float(strangers.max())) / 2) if len(strangers) else found


def _sharpness(scores: np.ndarray, classes: np.ndarray) -> float:
    """By likelihood. As in Platt's scaling one error is assumed, or none would mean certainty."""
    rows, doubt = np.arange(len(scores)), 1 / (len(scores) + 2)
    others = scores.astype(np.float64)
    others[rows, classes] = -np.inf
    rivals = others.argmax(1)

    def surprise(logarithm: float) -> float:
        beliefs = log_softmax(scores.astype(np.float64) * np.exp(logarithm), 1)
        return -float(((1 - doubt) * beliefs[rows, classes] + doubt * beliefs[rows, rivals]).mean())

    return float(np.exp(minimize_scalar(surprise, bounds=(-3, 10), options={"xatol": 1e-2}).x))


def calibrate(
    enrolled: list[Queries],
    strangers: np.ndarray,
    likeness: Likeness,
    chance: float | None,
    rate: float,
) -> Calibration:
    """So that about `rate` of new queries like the `enrolled` ones are rejected.

    `strangers` are the confidences of any held-out classes. `chance` is the likeness of noise;
    without it, likeness is not tested.
    """
    found = [_judged(part) for part in enrolled]
    pairs = list(zip(enrolled, found, strict=True))
    alike = np.concatenate(
        [[], *(likeness(part.rows, v.scores.argmax(1), part.hidden) for part, v in pairs)]
    )
    confidence, floor = (
        np.concatenate([[], *(v.confidence for v in found)]),
        _floor(alike, chance, rate),
    )
    threshold, sharpness = (
        _threshold(confidence, alike >= floor, strangers, rate),
        UNTESTED_SHARPNESS,
    )
    if labelled := [(v.scores, part.classes) for part, v in pairs if part.classes is not None]:
        sharpness = _sharpness(*map(np.concatenate, zip(*labelled, strict=True)))
    return Calibration("confidence", threshold, floor, sharpness)
