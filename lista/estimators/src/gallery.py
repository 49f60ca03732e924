"""Atoms grouped by class, and how well each class explains a code."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista._core.errors import InputError
from lista.kernels import backend
from lista.problem.dictionary import Dictionary
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem


class Gallery:
    """Float32 unit atoms, and the class of each, numbered from 0 and in order."""

    def __init__(self, atoms: Tensor, classes: Tensor, n_classes: int) -> None:
        self.atoms, self.classes, self.n_classes = atoms.float(), classes.cpu(), n_classes
        ordered = classes.shape == atoms.shape[:1] and bool((classes.diff() >= 0).all())
        if atoms.ndim != 2 or not ordered or classes[0] < 0 or classes[-1] >= n_classes:
            raise InputError("the gallery's classes do not fit its atoms")
        self.starts = np.searchsorted(self.classes.numpy(), np.arange(n_classes + 1))
        self._layouts: dict[str, Any] = {}

    @cached_property
    def prepared(self) -> Dictionary:
        """The atoms with the solvers' set-up, which lasts as long as the gallery."""
        return Dictionary.unchecked(self.atoms)

    def problem(self, alpha: float) -> Problem:
        return Problem(self.prepared, Penalty(alpha))

    def __reduce__(self) -> tuple[Any, ...]:
        return Gallery, (self.atoms, self.classes, self.n_classes)

    def measure(self, signals: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's residual norm, (n_rows, n_classes), and each row's SCI.

        The sparsity concentration index is 1 for a code on one class, and 0 for one spread evenly.
        """
        gallery = self.atoms, self.starts, self._layouts
        residuals, sizes = backend.run("class_residuals", signals.float(), codes.float(), *gallery)
        share = sizes.amax(1) / sizes.sum(1).clamp(min=1e-30)
        return residuals, ((self.n_classes * share - 1) / (self.n_classes - 1)).clamp(0, 1)

    def without(self, held_out: Tensor) -> "Gallery":
        """The same shape, with some atoms zeroed so that no code uses them."""
        atoms = self.atoms * ~held_out.to(self.atoms.device)[:, None]
        return Gallery(atoms, self.classes, self.n_classes)

    def folds(self, count: int, seed: int, copy_of: np.ndarray) -> list[Tensor]:
        """Masks that each hold out a part of every class, other than a class of one.

        `copy_of` is the samples' `originals`: copies count as one, and go together.
        """
        _, first, kinds = np.unique(copy_of, return_index=True, return_inverse=True)
        classes, generator = self.classes.numpy()[first], np.random.default_rng(seed)
        fold = np.empty_like(classes)
        fold[np.lexsort((generator.random(len(fold)), classes))] = np.arange(len(fold)) % count
        fold[np.bincount(classes)[classes] == 1] = -1
        masks = (torch.from_numpy(fold[kinds] == number) for number in range(count))
        return [mask for mask in masks if mask.any()]
