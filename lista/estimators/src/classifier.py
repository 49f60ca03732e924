"""`lista.SRC`, the scikit-learn classifier."""

import copy
import functools
import logging
import math
from collections.abc import Iterator, Sequence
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
from lista._core.chunks import in_slabs
from lista._core.conversion import ArrayLike, on_host, to_tensor
from lista._core.devices import CPU, ignores_default_device, resolve_device
from lista._core.errors import InputError
from lista._core.images import Layout, as_images, as_stored
from lista._core.norms import row_norms
from lista.encoders import Encoder
from lista.estimators.src.blocks import guess_image_shape
from lista.estimators.src.fitting import as_floats, fit_recognizers
from lista.estimators.src.plan import Plan
from lista.estimators.src.recognizer import Evidence, Recognizer, vote
from lista.training.stages import Stages


class Recognition(NamedTuple):
    """For each query: the best class, its code's concentration, and whether that is enough.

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
            it, and whether to whiten the features.
        epsilon: Code by min |z|_1 subject to |x - z @ D| <= epsilon instead; 0 asks for equality.
        features: None, "downsample", "eigenfaces", "random", "fisherfaces" or "laplacianfaces".
        n_components: The number of those features, by default up to 504. Alone, of Eigenfaces.
        image_shape: Height and width, for samples that are flattened images.
        robust: Model corrupted or occluded pixels as a sparse error.
        reweight: With `robust`, False solves the paper's unweighted program.
        blocks: (down, across): classify each block of the image, and vote.
        max_atoms: With more samples than this, learn a smaller dictionary for each class.
        arch: Train this architecture toward the teacher's codes, in place of the default coder.
        depth, steps: The learned coder's layers and training steps.
        false_reject_rate: Set `threshold_` so that `recognize` turns away about this share of
            enrolled people's queries. It is measured on held-out samples.
        device: "cpu", "cuda", or "auto" for a GPU unless the samples are few and small.
        random_state: Seeds the folds, random features and training.

    Attributes:
        classes_, alpha_, whitening_, threshold_: What `fit` found.
        teacher_share_: The share of held-out queries that the exact coder answered.
        samples_, sample_classes_: The training rows, kept so that people can be added and removed.

    >>> classifier = lista.SRC().fit([[1, 0, 0], [0, 1, 0], [0, 0, 1]], ["ann", "bob", "bob"])
    >>> classifier.predict([[9, 1, 0], [0, 2, 3]]).tolist()
    ['ann', 'bob']
    """

    threshold_: float
    layout_: Layout

    def __init__(
        self,
        coder: str = "exact",
        *,
        alpha: float | None = None,
        epsilon: float | None = None,
        features: str | None = None,
        n_components: int | None = None,
        image_shape: Sequence[int] | None = None,
        robust: bool = False,
        reweight: bool = True,
        blocks: Sequence[int] | None = None,
        max_atoms: int | None = None,
        arch: str | None = None,
        depth: int | None = None,
        steps: int | None = None,
        false_reject_rate: float | None = None,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.coder = coder
        self.alpha = alpha
        self.epsilon = epsilon
        self.features = features
        self.n_components = n_components
        self.image_shape = image_shape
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
        if (rate := options.pop("false_reject_rate")) is not None:
            _check_rate(rate)
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        options["device"] = resolve_device(self.device, work=0)
        if self.features is None and self.n_components is not None:
            options["features"] = "eigenfaces"
        seed = checks.count(seed, "random_state", 0)
        return Plan(**options, seed=seed, calibrates=rate is not None)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        return self.fit_in_stages(X, y, self.plan(), Stages())

    def fit_in_stages(self, X: ArrayLike, y: ArrayLike, plan: Plan, stages: Stages) -> Self:
        """`fit`, for a caller that saves and shares out the slow steps."""
        rows, shape = _flatten(X, {})
        fitted = copy.copy(self)  # so that a fit that fails leaves this one as it was
        rows, labels = validate_data(fitted, rows, on_host(y), copy=True)
        check_classification_targets(labels)
        if self.image_shape is not None:
            given = [checks.count(side, "each side of image_shape") for side in self.image_shape]
            if len(given) != 2 or math.prod(given) != rows.shape[1] or shape not in (None, given):
                raise InputError(f"image_shape={self.image_shape} does not fit the samples")
            shape = given
        fitted.image_shape_, fitted.threshold_ = shape, 0.0
        fitted.layout_ = {"image_size": shape} if shape else {}
        fitted._refit(rows, labels, plan, stages)
        self.__dict__ = fitted.__dict__
        return self

    def _device_for(self, samples: np.ndarray) -> torch.device:
        n_atoms = min(len(samples), self.max_atoms or len(samples))
        return resolve_device(self.device, work=samples.size * n_atoms)

    @ignores_default_device
    def _refit(self, rows: np.ndarray, labels: np.ndarray, plan: Plan, stages: Stages) -> None:
        names, classes = np.unique(labels, return_inverse=True)
        if len(names) < 2:
            raise InputError(
                f"SRC needs two classes or more, but the samples have {len(names)} class"
            )
        shape = self.image_shape_
        if shape is None and (plan.robust or plan.blocks is not None):
            shape = guess_image_shape(as_floats(rows[:: 1 + len(rows) // 64], CPU))
        plan, threshold = (
            replace(plan, image_shape=shape, device=self._device_for(rows)),
            self.threshold_,
        )
        with torch.inference_mode(False):
            recognizers, plan, sci = fit_recognizers(rows, classes, plan, stages)
        if sci is not None and self.false_reject_rate is not None:
            threshold = _threshold(sci.cpu().numpy(), self.false_reject_rate)
        self.samples_, self.sample_classes_, self.classes_ = rows, classes, names
        self.recognizers_, self.threshold_ = recognizers, threshold
        self.alpha_, self.whitening_ = plan.alpha, plan.whitening

    def _queries(self, X: ArrayLike, allow_zero: bool = False) -> np.ndarray:
        check_is_fitted(self)
        rows, shape = _flatten(X, self.layout_)
        if None not in (shape, self.image_shape_) and shape != self.image_shape_:
            raise InputError(
                f"the images are {shape}, but those fitted on were {self.image_shape_}"
            )
        rows = validate_data(self, rows, reset=False)
        if not allow_zero and not (seen := rows.any(1)).all():
            raise _zero_row(seen)
        return rows

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Returns minus each class's residual, or its blocks' votes: (n_queries, n_classes).

        For two classes it is the difference, (n_queries,).
        """
        rows = self._queries(X, allow_zero=True)
        scores, _ = _score(self.recognizers_, rows)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns each row's class. A zero row is refused, unless a training sample was zero."""
        rows = self._queries(X, allow_zero=True)
        seen = rows.any(1)
        if not seen.all() and self.samples_.any(1).all():
            raise _zero_row(seen)
        classes = _score(self.recognizers_, rows)[0].argmax(1)
        if not seen.all():
            classes[~seen] = np.bincount(self.sample_classes_[~self.samples_.any(1)]).argmax()
        return self.classes_[classes]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Returns the share of the rows that `predict` gets right."""
        return super().score(X, on_host(y), on_host(sample_weight))

    def recognize(self, X: ArrayLike) -> Recognition:
        """Returns labels, with the SCI that accepts or rejects each; a zero code is rejected."""
        rows = self._queries(X, allow_zero=True)
        scores, sci = _score(self.recognizers_, rows)
        return Recognition(
            self.classes_[scores.argmax(1)], sci, (sci >= self.threshold_) & (sci > 0)
        )

    def answered_by_teacher(self, X: ArrayLike) -> np.ndarray:
        """For each query, (n_queries,), whether the exact coder answers it, or any block of it.

        >>> classifier = lista.SRC("learned", steps=0).fit([[1, 0], [0, 1]], ["a", "b"])
        >>> classifier.answered_by_teacher([[2, 1]])  # two samples cannot vouch for a network
        array([ True])
        """
        rows = self._queries(X, allow_zero=True)
        if self.coder == "exact":
            return np.ones(len(rows), bool)
        parts = (found for _, _, found in _examine(self.recognizers_, rows))
        referred = [torch.stack([block.referred for block in part]).any(0) for part in parts]
        return torch.cat(referred).cpu().numpy()

    @property
    def teacher_share_(self) -> float:
        shares = [part.referral.share if part.referral else 0 for part in self.recognizers_]
        return 1.0 if self.coder == "exact" else float(np.mean(shares))

    def calibrate(self, X: ArrayLike, false_reject_rate: float) -> Self:
        """Set `threshold_` from queries of enrolled people that `fit` did not see."""
        self.threshold_ = _threshold(self.recognize(X).sci, _check_rate(false_reject_rate))
        return self

    def restore(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """With `robust`, returns the cleaned samples and the error maps, which add up to X."""
        rows = self._queries(X, allow_zero=True)
        if not self.robust:
            raise InputError("restore needs SRC(robust=True)")
        cleaned = np.empty(rows.shape, np.result_type(rows.dtype, np.float32))
        for part, queries, evidence in _examine(self.recognizers_, rows):
            for recognizer, block in zip(self.recognizers_, evidence, strict=True):
                pixels = slice(None) if recognizer.pixels is None else recognizer.pixels.numpy()
                scaled = block.signals * row_norms(queries[:, pixels])[:, None]
                cleaned[part, pixels] = scaled.cpu().numpy()
        shaped = functools.partial(as_images, size=np.shape(X)[1:], layout=self.layout_)
        return shaped(cleaned), shaped(rows - cleaned)

    def explain(self, query: ArrayLike) -> Any:
        """Returns a matplotlib figure of one query's code, class residuals and closest samples."""
        from lista.estimators.src.pictures import explanation

        query = np.asarray(on_host(query))
        return explanation(
            self, self._queries(query if query.ndim > 1 and len(query) == 1 else query[None])
        )

    def enroll(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Add samples, of new or known classes, and fit again with the same alpha."""
        rows, labels = self._queries(X), np.asarray(on_host(y))
        labels = np.full(len(rows), labels) if labels.ndim == 0 else labels
        if labels.shape != (len(rows),):
            raise InputError(f"y has the shape {labels.shape}, but there are {len(rows)} samples")
        check_classification_targets(labels)
        if isinstance(labels[0], str) != isinstance(self.classes_[0], str):
            raise InputError(
                f"the label {labels[0]} is not of the same kind as {self.classes_[0]!r}"
            )
        known = self.classes_[self.sample_classes_]
        return self._update(np.concatenate([self.samples_, rows]), np.concatenate([known, labels]))

    def remove(self, label: Any) -> Self:
        """Drop a class, and fit everything again, so that nothing made from its samples is left."""
        check_is_fitted(self)
        if label not in self.classes_.tolist():
            raise InputError(f"there is no class {label!r}")
        keep = self.sample_classes_ != self.classes_.tolist().index(label)
        return self._update(self.samples_[keep], self.classes_[self.sample_classes_[keep]])

    def _update(self, rows: np.ndarray, labels: np.ndarray) -> Self:
        plan = replace(self.plan(), alpha=self.alpha_, whitening=self.whitening_)
        self._refit(rows, labels, plan.narrowed(labels), Stages())
        return self

    def with_exact_coder(self) -> "SRC":
        """Returns a copy with the same features and gallery that solves for each code."""
        check_is_fitted(self)
        twin = copy.copy(self)
        if self.coder == "learned":
            twin.coder, twin.recognizers_ = "exact", [part.exact() for part in self.recognizers_]
        return twin

    def with_network_alone(self) -> "SRC":
        """A copy whose network answers every query, to measure what the teacher adds.

        >>> classifier = lista.SRC("learned", steps=0).fit([[1, 0], [0, 1]], ["a", "b"])
        >>> classifier.with_network_alone().answered_by_teacher([[2, 1]])
        array([False])
        """
        check_is_fitted(self)
        if self.coder != "learned":
            raise InputError('only SRC(coder="learned") has a network')
        twin = copy.copy(self)
        twin.recognizers_ = [copy.copy(part) for part in self.recognizers_]
        for part in twin.recognizers_:
            part.referral = None
        return twin

    @property
    def encoder_(self) -> Encoder:
        """A copy of the network alone, for raw rows. Its atoms are in order of class."""
        recognizer = self.recognizers_[0]
        if len(self.recognizers_) > 1 or not isinstance(recognizer.coder, Encoder):
            raise AttributeError(
                'only SRC(coder="learned"), without robust or blocks, has encoder_'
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
        parameters = {name: np.asarray(value).tolist() for name, value in self.get_params().items()}
        parameters |= {"device": "auto", "random_state": self.plan().seed}
        description: dict[str, Any] = {name: getattr(self, name) for name in _SAVED} | {
            "parameters": parameters,
            "classes": self.classes_.tolist(),
            "class_type": "U" if self.classes_.dtype.kind == "U" else self.classes_.dtype.str,
            "feature_names": list(getattr(self, "feature_names_in_", ())),
            "recognizers": [],
        }
        tensors = {name: to_tensor(getattr(self, name)) for name in _SAVED_ARRAYS}
        for number, recognizer in enumerate(self.recognizers_):
            part, weights = recognizer.describe()
            description["recognizers"].append(part)
            tensors |= storage.prefixed(str(number), weights)
        with storage.checked("classifier"):
            loaded = _restore(*storage.as_loaded(description, tensors), "cpu")
            if not np.array_equal(loaded.classes_, self.classes_):
                raise InputError(f"its labels, of the type {self.classes_.dtype}, would change")
        storage.save(path, "classifier", description, tensors)


_SAVED = "alpha_", "whitening_", "threshold_", "image_shape_", "layout_", "n_features_in_"
_SAVED_ARRAYS = "samples_", "sample_classes_"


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
    classifier.__dict__.update({name: description[name] for name in _SAVED})
    classifier.__dict__.update({name: tensors[name].numpy() for name in _SAVED_ARRAYS})
    classifier.classes_ = np.array(description["classes"], description["class_type"])
    if description["feature_names"]:
        classifier.feature_names_in_ = np.array(description["feature_names"], object)
    classifier.recognizers_ = [
        Recognizer.restore(part, storage.section(str(number), tensors), len(classifier.classes_))
        for number, part in enumerate(description["recognizers"])
    ]
    classifier._move(classifier._device_for(classifier.samples_))
    return classifier


def _zero_row(seen: Any) -> InputError:
    return InputError(f"row {seen.argmin()} is all zero, so it has no class; recognize rejects it")


def _flatten(samples: Any, layout: Layout) -> tuple[Any, list[int] | None]:
    """Images as rows, with their shape; anything else is left for scikit-learn to judge."""
    samples = on_host(samples)
    if isinstance(samples, list | tuple) and samples and np.ndim(samples[0]) == 2:
        samples = checks.as_real(samples, "X")
    if getattr(samples, "ndim", 2) != 3:
        return samples, None
    samples = as_stored(samples, layout)
    return samples.reshape(len(samples), math.prod(samples.shape[1:])), list(samples.shape[1:])


def _examine(
    recognizers: list[Recognizer], rows: np.ndarray
) -> Iterator[tuple[slice, torch.Tensor, list[Evidence]]]:
    def examine(part: slice) -> tuple[torch.Tensor, list[Evidence]]:
        queries = as_floats(rows[part], atoms.device)
        return queries, [recognizer.examine(queries) for recognizer in recognizers]

    atoms = recognizers[0].gallery.atoms
    width = max(rows.shape[1], len(atoms) * len(recognizers))
    for part, found in in_slabs(examine, len(rows), width, atoms.device):
        yield part, *found


def _score(recognizers: list[Recognizer], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores, sci = zip(*(vote(found) for _, _, found in _examine(recognizers, rows)), strict=True)
    return torch.cat(scores).cpu().numpy(), torch.cat(sci).cpu().numpy()


def _check_rate(rate: float) -> float:
    if checks.number(rate, "false_reject_rate", zero=True) >= 1:
        raise InputError(f"false_reject_rate must be under 1, not {rate}")
    return float(rate)


def _threshold(sci: np.ndarray, rate: float) -> float:
    """The k-th lowest of n scores rejects a share of k / (n + 1) of new queries like them."""
    return float(np.quantile(sci, rate, method="weibull")) if rate else 0.0
