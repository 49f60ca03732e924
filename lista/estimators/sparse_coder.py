"""`lista.SparseCoder`, the scikit-learn transformer."""

from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from lista._core import checks
from lista._core.conversion import ArrayLike, to_numpy
from lista.solvers.methods import DEFAULT_TOL
from lista.solvers.solve import solve
from lista.training.dictionary import learn_dictionary

_TYPES = [np.float64, np.float32]


class SparseCoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Certified sparse codes, on your `dictionary` or on `n_atoms` that `fit` learns.

    The other parameters are those of `lista.solve`. By default there is one atom a feature.

    Attributes:
        components_: The atoms, (n_atoms, n_features).

    >>> lista.SparseCoder([[1, 0], [0, 1]], alpha=1).fit_transform([[3, 0.5]]).tolist()
    [[2.0, 0.0]]
    """

    def __init__(
        self,
        dictionary: ArrayLike | None = None,
        *,
        n_atoms: int | None = None,
        alpha: float = 0.1,
        epsilon: float | None = None,
        method: str = "cd",
        tol: float = DEFAULT_TOL,
        positive: bool = False,
        weights: ArrayLike | None = None,
        l2: float = 0.0,
        sparse: bool = False,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.dictionary = dictionary
        self.n_atoms = n_atoms
        self.alpha = alpha
        self.epsilon = epsilon
        self.method = method
        self.tol = tol
        self.positive = positive
        self.weights = weights
        self.l2 = l2
        self.sparse = sparse
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _options(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("positive", "l2", "device", *names)}

    def fit(self, X: Any, y: object = None) -> Self:
        X = validate_data(self, X, dtype=_TYPES)
        atoms = self.dictionary
        if atoms is None:
            n_atoms = X.shape[1] if self.n_atoms is None else self.n_atoms
            seed = check_random_state(self.random_state).randint(2**31)
            atoms = learn_dictionary(X, n_atoms, self.alpha, seed=seed, **self._options())
        atoms = checks.as_signals(atoms, "dictionary")
        checks.require_features(X, atoms.shape[1], "X")
        self.components_ = to_numpy(atoms, X.dtype).copy()
        self._n_features_out = len(atoms)
        return self

    def transform(self, X: ArrayLike) -> Any:
        """The codes: by `epsilon` if it is set, and otherwise by `alpha`."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=_TYPES, reset=False)
        options = self._options("epsilon", "method", "tol", "weights", "sparse")
        codes = solve(
            X, self.components_, self.alpha if self.epsilon is None else None, **options
        ).codes
        if not self.sparse:
            return codes.numpy()
        parts = codes.values(), codes.col_indices(), codes.crow_indices()
        return scipy.sparse.csr_array(tuple(part.numpy() for part in parts), codes.shape)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return check_array(X, accept_sparse=True) @ self.components_
