"""`lista.SparseCoder`, the scikit-learn transformer."""

import math
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from lista._core import checks
from lista._core.chunks import chunks
from lista._core.conversion import ArrayLike, LazyRows, Rows, on_host, to_numpy
from lista._core.devices import ignores_default_device
from lista._core.errors import InputError
from lista.problem.dictionary import Dictionary
from lista.problem.penalty import Penalty
from lista.solvers.methods import DEFAULT_TOL, METHODS
from lista.solvers.omp import omp
from lista.solvers.solve import solve
from lista.training.dictionary import STEPS, DictionaryPlan, Learner

_TYPES = [np.float64, np.float32]


class SparseCoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Sparse codes, on your `dictionary`, which needs no `fit`, or on `n_atoms` that it learns.

    Samples may be dense or SciPy sparse. Parameters not listed are those of `lista.solve`.

    Args:
        n_atoms: By default one for each feature. They are learned for the lasso with `alpha`.
        method: Also "omp", for greedy codes by `n_nonzero` or `epsilon`. `n_nonzero` implies it.
        max_iter: The most passes over the samples that `fit` takes to learn the atoms; it stops
            after 200 minibatches anyway. With a `dictionary`, the solver's most steps for a row.
        positive_atoms, batch_size: As for `lista.learn_dictionary`.

    Attributes:
        components_: The atoms, (n_atoms, n_features).
        history_: The mean objective of each minibatch that they learned from.
        n_iter_: The number of passes in `fit`, rounded up.

    >>> lista.SparseCoder([[1, 0], [0, 1]], alpha=1).transform([[3, 0.5]]).tolist()
    [[2.0, 0.0]]
    """

    components_: np.ndarray
    history_: list[float]

    def __init__(
        self,
        dictionary: ArrayLike | None = None,
        *,
        n_atoms: int | None = None,
        alpha: float = 0.1,
        epsilon: float | None = None,
        n_nonzero: int | None = None,
        method: str = "cd",
        tol: float = DEFAULT_TOL,
        max_iter: int | None = None,
        positive: bool = False,
        positive_atoms: bool = False,
        weights: ArrayLike | None = None,
        l2: float = 0.0,
        sum_to: float | None = None,
        batch_size: int | None = None,
        sparse: bool = False,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.dictionary = dictionary
        self.n_atoms = n_atoms
        self.alpha = alpha
        self.epsilon = epsilon
        self.n_nonzero = n_nonzero
        self.method = method
        self.tol = tol
        self.max_iter = max_iter
        self.positive = positive
        self.positive_atoms = positive_atoms
        self.weights = weights
        self.l2 = l2
        self.sum_to = sum_to
        self.batch_size = batch_size
        self.sparse = sparse
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse, tags.requires_fit = True, self.dictionary is None
        return tags

    def _rows(self, X: ArrayLike, reset: bool) -> Rows:
        rows = validate_data(self, on_host(X), accept_sparse="csr", dtype=_TYPES, reset=reset)
        if scipy.sparse.issparse(rows):
            return LazyRows(lambda which: rows[which].toarray(), rows.shape[0])
        return rows

    def _atoms(self) -> Any:
        check_is_fitted(self)
        if isinstance(self.dictionary, Dictionary) or not hasattr(self, "components_"):
            return self.dictionary
        return self.components_

    @property
    def _n_features_out(self) -> int:
        return np.shape(self._atoms())[0]

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the atoms from (n_samples, n_features), unless they were given. Returns self."""
        return self._learn(X, stream=False)

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from each of these samples once, going on from any earlier fit. Returns self."""
        return self._learn(X, stream=True)

    @ignores_default_device
    def _learn(self, X: ArrayLike, stream: bool) -> Self:
        state = getattr(self, "_state", None) if stream else None
        rows, history = self._rows(X, reset=state is None), [*self.history_] if state else []
        self._is_greedy()
        if self.dictionary is not None:
            atoms = checks.as_signals(self.dictionary, "dictionary")
            checks.require_features(rows, atoms.shape[1], "X")
            self.n_iter_ = 1
        else:
            n_atoms = rows.shape[1] if self.n_atoms is None else self.n_atoms
            if state and n_atoms != len(self.components_):
                raise InputError(f"n_atoms was {len(self.components_)}; call fit to change it")
            penalty = Penalty.create(self.alpha, self.positive, None, self.l2)
            seed = check_random_state(self.random_state).randint(2**31)
            plan = DictionaryPlan.create(
                n_atoms, penalty, self.positive_atoms, self.batch_size, seed
            )
            state = state and {name: torch.tensor(value) for name, value in state.items()}
            learner = Learner(plan, rows, self.device, state, None, lambda _, v: history.append(v))
            in_a_pass = math.ceil(len(rows) / plan.batch_size)
            if stream:
                learner.take_in()
            else:
                passes = STEPS if self.max_iter is None else checks.count(self.max_iter, "max_iter")
                learner.run(min(STEPS, passes * in_a_pass), anneal=True)
            self.n_iter_ = 1 if stream else math.ceil(learner.steps_done / in_a_pass)
            self._state = {name: on_host(value) for name, value in learner.state().items()}
            atoms = learner.result()
        self.components_, self.history_ = to_numpy(atoms, rows.dtype).copy(), history
        return self

    def _is_greedy(self) -> bool:
        if (
            checks.choice(self.method, "method", [*METHODS, "omp"]) != "omp"
            and self.n_nonzero is None
        ):
            return False
        if self.weights is not None or self.sum_to is not None or self.l2:
            raise InputError("weights, l2 and sum_to do not apply to greedy codes")
        return True

    @torch.no_grad()
    def _code(self, rows: Rows, sparse: bool) -> Tensor:
        options: dict[str, Any] = {"epsilon": self.epsilon, "positive": self.positive}
        options |= {"sparse": sparse, "device": self.device}
        if self._is_greedy():
            return omp(rows, self._atoms(), self.n_nonzero, **options).codes
        options |= {
            name: getattr(self, name) for name in ("method", "tol", "weights", "l2", "sum_to")
        }
        options["max_iter"] = None if self.dictionary is None else self.max_iter
        return solve(
            rows, self._atoms(), self.alpha if self.epsilon is None else None, **options
        ).codes

    def transform(self, X: ArrayLike) -> Any:
        """Returns the codes, (n_samples, n_atoms): by `n_nonzero` or `epsilon`, or else `alpha`."""
        check_is_fitted(self)
        codes = self._code(self._rows(X, reset=False), self.sparse)
        return _as_scipy(codes) if self.sparse else codes.numpy()

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Returns the samples that these codes stand for, (n_samples, n_features)."""
        return check_array(on_host(X), accept_sparse=True) @ to_numpy(self._atoms(), None)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Returns minus the mean of what the codes minimise, so that higher is better.

        That is the lasso's objective; with `epsilon`, the weighted l1 norm; and for greedy codes,
        half the squared residual.
        """
        check_is_fitted(self)
        rows, atoms = self._rows(X, reset=False), to_numpy(self._atoms(), np.float64)
        codes = _as_scipy(self._code(rows, sparse=True)).astype(np.float64)
        weights = np.broadcast_to(1 if self.weights is None else on_host(self.weights), codes.shape)
        entries = codes.tocoo()
        size = abs(entries.data) @ weights[entries.row, entries.col]
        if self.epsilon is not None and not self._is_greedy():
            return float(-size / len(rows))
        parts = chunks(len(rows), rows.shape[1])
        total = sum(np.square(rows[part] - codes[part] @ atoms).sum() for part in parts) / 2
        if not self._is_greedy():
            total += self.alpha * size + self.l2 * (entries.data @ entries.data) / 2
        return float(-total / len(rows))


def _as_scipy(codes: Tensor) -> Any:
    parts = codes.values(), codes.col_indices(), codes.crow_indices()
    return scipy.sparse.csr_array(tuple(part.numpy() for part in parts), codes.shape)
