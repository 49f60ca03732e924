"""The set-up of the last few dictionaries that were passed as plain arrays."""

import os
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, to_tensor
from lista._core.devices import device_of
from lista.problem.dictionary import Dictionary
from lista.problem.operator import Operator

CACHED_DICTIONARIES = 4
CACHED_BYTES = 2**29

_recent: list[tuple[tuple[Any, ...], Any, Dictionary, int]] = []
_lock = threading.Lock()


def _forget_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)


def as_operator(dictionary: ArrayLike | Operator, l2: float, device: torch.device) -> Operator:
    """An array is found by its content, so that no edit can go unnoticed."""
    if isinstance(dictionary, Operator):
        return dictionary.to(device)
    matrix: Any = checks.as_matrix(dictionary, "dictionary", "n_atoms, n_features")
    is_tensor = isinstance(matrix, Tensor)
    key = (is_tensor, matrix.shape, matrix.dtype, device_of(matrix), l2, device)
    if not is_tensor:
        matrix = np.ascontiguousarray(matrix)
    for known, content, operator, _ in _recent[::-1]:
        # startswith compares with the array's own buffer, where == would need a copy.
        if known == key and (content.equal(matrix) if is_tensor else content.startswith(matrix)):
            return operator
    checks.require_finite(matrix, "dictionary")
    operator = Dictionary.unchecked(to_tensor(matrix, None, device))
    atoms = operator.unit_atoms(l2)
    size = 48 * atoms.matrix.numel() + 16 * atoms.n_atoms**2 * atoms.has_gram  # once all is made
    if size <= CACHED_BYTES:
        with _lock:
            _recent.append((key, matrix.clone() if is_tensor else matrix.tobytes(), operator, size))
            while len(_recent) > CACHED_DICTIONARIES or sum(e[-1] for e in _recent) > CACHED_BYTES:
                del _recent[0]
    return operator


def clear_cache() -> None:
    """Free the set-up kept for recently used arrays. A `Dictionary` keeps its own.

    >>> lista.clear_cache()
    """
    with _lock:
        _recent.clear()
