"""`lista.SRC`, the scikit-learn classifier."""

import copy
import functools
import logging
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from lista._core import checks, storage
from lista._core.atomic import PathLike
from lista._core.conversion import ArrayLike, on_host
from lista._core.devices import CPU, ignores_default_device, resolve_device
from lista._core.errors import InputError
from lista._core.images import Layout, as_images, as_stored
from lista._core.norms import row_norms
from lista.encoders import Encoder
from lista.estimators.src import model_file, verdicts
from lista.estimators.src.blocks import guess_image_shape
from lista.estimators.src.calibration import (
    MIN_QUERIES,
    Calibration,
    Queries,
    calibrate,
    confidences,
)
from lista.estimators.src.fitting import fit_recognizers, needs_training
from lista.estimators.src.likeness import Likeness
from lista.estimators.src.plan import MAX_NETWORK_ATOMS, Plan, check_rate
from lista.estimators.src.recognizer import Recognizer
from lista.training.stages import Stages

DRIFT = 1.3  # a gallery that has grown or shrunk by this factor is tried on held-out samples again
UP_TO = f"up to {MAX_NETWORK_ATOMS:,} atoms unless it is given an arch"


class Recognition(NamedTuple):
    """For each query: the best class, its code's concentration, and whether it is accepted.

    >>> lista.SRC().fit([[1, 0], [0, 1]], ["a", "b"]).recognize([[2, 0]]).sci.tolist()
    [1.0]
    """

    labels: np.ndarray
    sci: np.ndarray
    accepted: np.ndarray


class SRC(ClassifierMixin, BaseEstimator):
    """Sparse-representation classification (Wright et al. 2009).

    A query is coded by the unit-normalised training samples, and goes to the class whose share of
    the code leaves the smallest residual. Samples are rows, or images (count, height, width).

    Args:
        coder: "exact" solves for each code; "learned" trains an encoder during `fit`, compares it
            with the exact coder on held-out samples, and leaves doubtful queries to the latter.
        alpha: The lasso's penalty. By default cross-validation on the training samples chooses
            it, whether to whiten the features, and `contrast`.
        epsilon: Code by min |z|_1 subject to |x - z @ D| <= epsilon instead; 0 asks for equality.
        features: None, "downsample", "eigenfaces", "random", "fisherfaces" or "laplacianfaces".
        n_components: The number of those features, by default up to 504. Alone, of Eigenfaces.
        image_shape: Height and width, for samples that are flattened images.
        contrast: Whether to take the lighting out of images, before any features.
        robust: Model corrupted or occluded pixels as a sparse error.
        reweight: With `robust`, False solves the paper's unweighted program.
        blocks: (down, across): classify each block of the image, and vote.
        max_atoms: With more samples than this, learn a smaller dictionary for each class.
        arch: Train this architecture toward the teacher's codes, in place of the default coder.
        depth, steps: The learned coder's layers and training steps.
        false_reject_rate: The share of enrolled people's queries that `recognize` may turn away,
            as measured on held-out samples. With None it accepts any code but zero.
        device: "cpu", "cuda", or "auto" for a GPU unless the samples are few and small.
        random_state: Seeds the folds, random features and training.

    Attributes:
        classes_, alpha_, whitening_, contrast_, threshold_: What `fit` found.
        teacher_share_: The share of held-out queries that the exact coder answered.
        samples_, sample_classes_: The training rows, kept so that people can be added and removed.

    >>> classifier = lista.SRC().fit([[1, 0, 0], [0, 1, 0], [0, 0, 1]], ["ann", "bob", "bob"])
    >>> classifier.predict([[9, 1, 0], [0, 2, 3]]).tolist()
    ['ann', 'bob']
    """

    layout_: Layout
    recognizers_: list[Recognizer]
    likeness_: Likeness
    calibration_: Calibration
    exact_calibration_: Calibration  # for `with_exact_coder`
    keeps_threshold_: bool  # it is the user's, or an older release's
    assessed_samples_: int  # how many there were when some were last held out

    def __init__(
        self,
        coder: str = "exact",
        *,
        alpha: float | None = None,
        epsilon: float | None = None,
        features: str | None = None,
        n_components: int | None = None,
        image_shape: Sequence[int] | None = None,
        contrast: bool | None = None,
        robust: bool = False,
        reweight: bool = True,
        blocks: Sequence[int] | None = None,
        max_atoms: int | None = None,
        arch: str | None = None,
        depth: int | None = None,
        steps: int | None = None,
        false_reject_rate: float | None = 0.05,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.coder = coder
        self.alpha = alpha
        self.epsilon = epsilon
        self.features = features
        self.n_components = n_components
        self.image_shape = image_shape
        self.contrast = contrast
        self.robust = robust
        self.reweight = reweight
        self.blocks = blocks
        self.max_atoms = max_atoms
        self.arch = arch
        self.depth = depth
        self.steps = steps
        self.false_reject_rate = false_reject_rate
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # in two dimensions every class spans the plane
        return tags

    def plan(self) -> Plan:
        """The parameters, checked. Under "auto", the samples will decide the device."""
        options = self.get_params()
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        options["device"] = resolve_device(self.device, work=0)
        if self.features is None and self.n_components is not None:
            options["features"] = "eigenfaces"
        seed = checks.count(seed, "random_state", 0)
        return Plan(**options, seed=seed)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        return self.fit_in_stages(X, y, self.plan(), Stages())

    def fit_in_stages(self, X: ArrayLike, y: ArrayLike, plan: Plan, stages: Stages) -> Self:
        """`fit`, for a caller that saves and shares out the slow steps."""
        rows, shape = _flatten(X, {})
        fitted = copy.copy(self)  # so that a fit that fails leaves this one as it was
        rows, labels = validate_data(fitted, rows, on_host(y), copy=True)
        _check_labels(labels)
        if self.image_shape is not None:
            given = [checks.count(side, "each side of image_shape") for side in self.image_shape]
            if len(given) != 2 or math.prod(given) != rows.shape[1] or shape not in (None, given):
                raise InputError(f"image_shape={self.image_shape} does not fit the samples")
            shape = given
        fitted.image_shape_, fitted.layout_ = shape, {"image_size": shape} if shape else {}
        fitted.calibration_ = fitted.exact_calibration_ = Calibration()
        fitted.keeps_threshold_, fitted.assessed_samples_ = False, 0
        shape = shape or guess_image_shape(rows)
        fitted._refit(rows, labels, replace(plan, image_shape=shape), stages, None)
        self.__dict__ = fitted.__dict__
        return self

    def _device_for(self, samples: np.ndarray) -> torch.device:
        n_atoms = min(len(samples), self.max_atoms or len(samples))
        return resolve_device(self.device, work=samples.size * n_atoms)

    @ignores_default_device
    def _refit(
        self,
        rows: np.ndarray,
        labels: np.ndarray,
        plan: Plan,
        stages: Stages,
        former: list[Recognizer] | None,
    ) -> None:
        names, classes = np.unique(labels, return_inverse=True)
        if len(names) < 2:
            raise InputError(
                f"SRC needs two classes or more, but the samples have {len(names)} class"
            )
        plan, rate = replace(plan, device=self._device_for(rows)), plan.false_reject_rate
        if plan.compresses(len(rows)) or needs_training(plan, len(rows), former):
            former = None
        stale = not (former and 1 / DRIFT <= self.assessed_samples_ / len(rows) <= DRIFT)
        calibrates = stale and rate is not None and not self.keeps_threshold_
        holds_out = calibrates or (stale and plan.learns(len(rows)))
        with torch.inference_mode(False):
            fitted = fit_recognizers(rows, classes, plan, stages, holds_out, former)
        likeness = Likeness(rows, classes, plan.image_shape)
        if calibrates:
            self._calibrate(fitted.enrolled, fitted.strangers, likeness, plan)
        self.samples_, self.sample_classes_, self.classes_ = rows, classes, names
        self.recognizers_, self.likeness_ = fitted.recognizers, likeness
        self.assessed_samples_ = len(rows) if stale else self.assessed_samples_
        self.alpha_, self.whitening_ = fitted.plan.alpha, fitted.plan.whitening
        self.contrast_ = bool(fitted.plan.contrast)

    def _calibrate(
        self, enrolled: list[Queries], strangers: list[Queries], likeness: Likeness, plan: Plan
    ) -> None:
        assert plan.false_reject_rate is not None
        # A face under heavy noise is no more alike than chance, so there the code has to decide.
        tried = plan.robust and sum(len(part.rows) for part in enrolled) >= MIN_QUERIES
        chance = None if tried else likeness.chance(plan.seed)
        rest = confidences(strangers), likeness, chance, plan.false_reject_rate
        own = exact = calibrate(enrolled, *rest)
        if any(part.has_network for queries in enrolled for part in queries.recognizers):
            exact = calibrate([queries.by_teacher() for queries in enrolled], *rest)
        self.calibration_, self.exact_calibration_ = own, exact

    def _settled_plan(self, labels: np.ndarray) -> Plan:
        """With the choices that `fit` made, for other samples."""
        plan = replace(self.plan(), alpha=self.alpha_, whitening=self.whitening_)
        plan = replace(plan, contrast=self.contrast_, image_shape=self.likeness_.shape)
        return plan.narrowed(labels)

    @property
    def threshold_(self) -> float:
        """The `confidence` that `recognize` asks for."""
        return self.calibration_.threshold

    @threshold_.setter
    def threshold_(self, value: float) -> None:
        value = checks.number(value, "threshold_", zero=True)
        self.calibration_, self.keeps_threshold_ = self.calibration_._replace(threshold=value), True

    def _queries(self, X: ArrayLike, allow_zero: bool = False) -> np.ndarray:
        check_is_fitted(self)
        rows, shape = _flatten(X, self.layout_)
        if None not in (shape, self.image_shape_) and shape != self.image_shape_:
            raise InputError(
                f"the images are {shape}, but those fitted on were {self.image_shape_}"
            )
        rows = validate_data(self, rows, reset=False)
        if not allow_zero and not (seen := rows.any(1)).all():
            raise _zero_row(seen.argmin())
        return rows

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Returns minus each class's residual, or its blocks' votes: (n_queries, n_classes).

        For two classes it is the difference, (n_queries,).
        """
        rows = self._queries(X, allow_zero=True)
        scores = verdicts.score(self.recognizers_, rows)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _scores(self, X: ArrayLike) -> np.ndarray:
        """A zero row is refused, unless training samples were zero: their commonest class wins."""
        rows = self._queries(X, allow_zero=True)
        scores = verdicts.score(self.recognizers_, rows)
        suspects = np.flatnonzero(scores[:, 0] == 0)
        if len(zero := suspects[~rows[suspects].any(1)]):
            if not len(classes := self.sample_classes_[~self.samples_.any(1)]):
                raise _zero_row(zero[0])
            scores[zero, np.bincount(classes).argmax()] = 1
        return scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns each row's class. A zero row is refused, unless a training sample was zero."""
        numbers = self._scores(X).argmax(1)
        return self.classes_[numbers]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Returns each class's probability, (n_queries, n_classes), if the query is of one of them.

        >>> classifier = lista.SRC().fit([[1, 0], [0, 1]], ["a", "b"])
        >>> classifier.predict_proba([[1, 1]]).round(2).tolist()
        [[0.5, 0.5]]
        """
        scores = self._scores(X)
        if self.calibration_.sharpness is None:  # no sample has been held out for it yet
            twin, labels = self.with_exact_coder(), self.classes_[self.sample_classes_]
            twin.keeps_threshold_, twin.false_reject_rate = False, 0.0
            twin._refit(self.samples_, labels, twin._settled_plan(labels), Stages(), None)
            self.calibration_ = self.calibration_._replace(sharpness=twin.calibration_.sharpness)
        return self.calibration_.probabilities(scores)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Returns the share of the rows that `predict` gets right."""
        return super().score(X, on_host(y), on_host(sample_weight))

    def recognize(self, X: ArrayLike) -> Recognition:
        """Returns labels, each with its SCI and whether it is accepted.

        A query is accepted if its `confidence` reaches `threshold_`, and it looks like the samples
        of its class.
        """
        rows = self._queries(X, allow_zero=True)
        found = verdicts.judge(self.recognizers_, rows)
        accepted = self.calibration_.accepts(found, rows, self.likeness_)
        return Recognition(self.classes_[found.scores.argmax(1)], found.sci, accepted)

    def confidence(self, X: ArrayLike) -> np.ndarray:
        """Returns each query's SCI times its best class's margin over the next, from 0 to 1.

        >>> classifier = lista.SRC().fit([[1, 0], [0, 1]], ["a", "b"])
        >>> classifier.confidence([[1, 0], [1, 1]]).round(1).tolist()
        [1.0, 0.0]
        """
        rows = self._queries(X, allow_zero=True)
        return verdicts.judge(self.recognizers_, rows).confidence

    def answered_by_teacher(self, X: ArrayLike) -> np.ndarray:
        """For each query, (n_queries,), whether the exact coder answers it, or any block of it.

        >>> classifier = lista.SRC("learned", steps=0).fit([[1, 0], [0, 1]], ["a", "b"])
        >>> classifier.answered_by_teacher([[2, 1]])  # two samples cannot vouch for a network
        array([ True])
        """
        rows = self._queries(X, allow_zero=True)
        if self.coder == "exact":
            return np.ones(len(rows), bool)
        return verdicts.judge(self.recognizers_, rows).referred

    @property
    def teacher_share_(self) -> float:
        shares = [part.referral.share if part.referral else 0 for part in self.recognizers_]
        return 1.0 if self.coder == "exact" else float(np.mean(shares))

    def calibrate(self, X: ArrayLike, false_reject_rate: float) -> Self:
        """Set `threshold_` from queries of enrolled people that `fit` did not see."""
        rows = self._queries(X, allow_zero=True)
        queries = Queries(self.recognizers_, rows)
        before = self.calibration_, self.exact_calibration_
        plan = replace(self.plan(), false_reject_rate=check_rate(false_reject_rate))
        self._calibrate([queries], [], self.likeness_, plan)
        self.calibration_ = self.calibration_._replace(sharpness=before[0].sharpness)
        self.exact_calibration_ = self.exact_calibration_._replace(sharpness=before[1].sharpness)
        self.keeps_threshold_ = True
        return self

    def restore(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """With `robust`, returns the cleaned samples and the error maps, which add up to X."""
        rows = self._queries(X, allow_zero=True)
        if not self.robust:
            raise InputError("restore needs SRC(robust=True)")
        cleaned = np.empty(rows.shape, np.result_type(rows.dtype, np.float32))
        for part, queries, evidence in verdicts.examine(self.recognizers_, rows):
            for recognizer, block in zip(self.recognizers_, evidence, strict=True):
                pixels = slice(None) if recognizer.pixels is None else recognizer.pixels.numpy()
                scaled = block.signals * row_norms(queries[:, pixels])[:, None]
                cleaned[part, pixels] = scaled.cpu().numpy()
        shaped = functools.partial(as_images, size=np.shape(X)[1:], layout=self.layout_)
        return shaped(cleaned), shaped(rows - cleaned)

    def explain(self, query: ArrayLike, label: Any = None) -> Any:
        """Returns a matplotlib figure of one query's code, class residuals and closest samples.

        `label` is the query's true one, if it is known.
        """
        from lista.estimators.src.pictures import explanation

        query = np.asarray(on_host(query))
        rows = self._queries(query if query.ndim > 1 and len(query) == 1 else query[None])
        return explanation(self, rows, label)

    def enroll(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Add samples, of new or known classes, keeping what `fit` chose and trained."""
        rows, labels = self._queries(X), np.asarray(on_host(y))
        labels = np.full(len(rows), labels) if labels.ndim == 0 else labels
        if labels.shape != (len(rows),):
            raise InputError(f"y has the shape {labels.shape}, but there are {len(rows)} samples")
        _check_labels(labels)
        if isinstance(labels[0], str) != isinstance(self.classes_[0], str):
            raise InputError(
                f"the label {labels[0]} is not of the same kind as {self.classes_[0]!r}"
            )
        known = self.classes_[self.sample_classes_]
        return self._update(np.concatenate([self.samples_, rows]), np.concatenate([known, labels]))

    def remove(self, label: Any) -> Self:
        """Drop a class: its samples, its atoms and its share in the features."""
        check_is_fitted(self)
        if label not in self.classes_.tolist():
            raise InputError(f"there is no class {label!r}")
        keep = self.sample_classes_ != self.classes_.tolist().index(label)
        return self._update(self.samples_[keep], self.classes_[self.sample_classes_[keep]])

    def _update(self, rows: np.ndarray, labels: np.ndarray) -> Self:
        self._refit(rows, labels, self._settled_plan(labels), Stages(), self.recognizers_)
        return self

    def with_exact_coder(self) -> "SRC":
        """Returns a copy with the same features and gallery that solves for each code.

        It has a threshold of its own.
        """
        check_is_fitted(self)
        twin = copy.copy(self)
        if self.coder == "learned":
            twin.coder, twin.recognizers_ = "exact", [part.exact() for part in self.recognizers_]
            twin.calibration_ = self.exact_calibration_
        return twin

    def with_network_alone(self) -> "SRC":
        """A copy whose network answers every query, to measure what the teacher adds.

        >>> classifier = lista.SRC("learned", steps=0).fit([[1, 0], [0, 1]], ["a", "b"])
        >>> classifier.with_network_alone().answered_by_teacher([[2, 1]])
        array([False])
        """
        check_is_fitted(self)
        if not self.recognizers_[0].has_network:
            raise InputError(f'only SRC(coder="learned") has a network, and only {UP_TO}')
        twin = copy.copy(self)
        twin.recognizers_ = [copy.copy(part) for part in self.recognizers_]
        for part in twin.recognizers_:
            part.referral = part.referral and part.referral.never()
        return twin

    @property
    def encoder_(self) -> Encoder:
        """A copy of the network alone, for raw rows. Its atoms are in order of class."""
        recognizer = self.recognizers_[0]
        if len(self.recognizers_) > 1 or not isinstance(recognizer.coder, Encoder):
            raise AttributeError(
                f'only SRC(coder="learned") has encoder_: without robust or blocks, and {UP_TO}'
            )
        encoder = copy.deepcopy(recognizer.coder)
        encoder.preprocessing = copy.deepcopy(recognizer.preprocessing)
        encoder.preprocessing.layout = self.layout_
        return encoder

    def _move(self, device: torch.device) -> None:
        self.recognizers_ = [part.to(device) for part in self.recognizers_]

    def __getstate__(self) -> dict[str, Any]:
        """With every tensor on the CPU, so that a pickle loads on any machine."""
        state = dict(super().__getstate__())
        if "recognizers_" in state:
            state["recognizers_"] = [part.to(CPU) for part in self.recognizers_]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "recognizers_" in state:
            try:
                self._move(self._device_for(self.samples_))
            except InputError as error:
                logging.getLogger("lista").warning('This SRC now has device="auto": %s', error)
                self.device = "auto"

    def __copy__(self) -> Self:
        """Shares the tensors, where the default would take them to the CPU and back."""
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    @ignores_default_device
    def save(self, path: PathLike) -> None:
        """Write one safetensors file. It holds the training samples."""
        check_is_fitted(self)
        description, tensors = model_file.describe(self)
        with storage.checked("classifier"):
            loaded = _restore(*storage.as_loaded(description, tensors), "cpu")
            if not np.array_equal(loaded.classes_, self.classes_):
                raise InputError(f"its labels, of the type {self.classes_.dtype}, would change")
        storage.save(path, "classifier", description, tensors)


@ignores_default_device
def load_classifier(path: PathLike, device: str = "auto") -> SRC:
    """Returns the classifier that `SRC.save` wrote. Runs no stored code.

    >>> lista.SRC().fit([[1, 0], [0, 1]], ["a", "b"]).save("classifier.safetensors")
    >>> lista.load_classifier("classifier.safetensors").predict([[2, 1]]).tolist()
    ['a']
    """
    resolve_device(device, work=0)
    with storage.load(path, "classifier") as (description, tensors):
        return _restore(description, tensors, device)


def _restore(description: dict[str, Any], tensors: storage.Tensors, device: str) -> SRC:
    classifier = SRC(**description["parameters"] | {"device": device})
    classifier.__dict__.update(model_file.fitted_attributes(description, tensors))
    classifier._move(classifier._device_for(classifier.samples_))
    return classifier


def _check_labels(labels: np.ndarray) -> None:
    with warnings.catch_warnings():  # one sample a class is no sign of a regression problem here
        warnings.filterwarnings("ignore", "The number of unique classes")
        check_classification_targets(labels)


def _zero_row(row: Any) -> InputError:
    return InputError(f"row {row} is all zero, so it has no class; recognize rejects it")


def _flatten(samples: Any, layout: Layout) -> tuple[Any, list[int] | None]:
    """Images as rows, with their shape; anything else is left for scikit-learn to judge."""
    samples = on_host(samples)
    if isinstance(samples, list | tuple) and samples and np.ndim(samples[0]) == 2:
        samples = checks.as_real(samples, "X")
    if getattr(samples, "ndim", 2) != 3:
        return samples, None
    samples = as_stored(samples, layout)
    return samples.reshape(len(samples), math.prod(samples.shape[1:])), list(samples.shape[1:])
