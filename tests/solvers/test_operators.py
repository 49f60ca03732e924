"""A `Dictionary` goes wherever an array does, and the iterations need only an operator."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone

import lista
from lista.encoders import ARCHITECTURES
from lista.kernels import unit_atoms
from lista.problem import recent
from lista.problem.operator import Operator
from tests.helpers import gaussian, textbook_gap

X, ATOMS = gaussian()


@pytest.mark.parametrize(
    "use",
    [
        lambda atoms: lista.solve(X, atoms, 0.1, l2=0.2).codes,
        lambda atoms: lista.solve(X, atoms, epsilon=0.3, method="admm").codes,
        lambda atoms: lista.train_encoder(X, atoms, 0.1, steps=2)(X).detach(),
        lambda atoms: ARCHITECTURES["lista"](atoms, 0.1)(X).detach(),
        lambda atoms: clone(lista.SparseCoder(atoms)).fit_transform(X),
        lambda atoms: lista.learn_dictionary(X, 50, 0.1, init=atoms, steps=2),
    ],
)
def test_a_dictionary_gives_what_its_array_does(use):
    held = lista.Dictionary(ATOMS)
    np.testing.assert_array_equal(use(held), use(ATOMS))
    np.testing.assert_array_equal(use(pickle.loads(pickle.dumps(held))), use(ATOMS))


def test_it_keeps_its_set_up_at_any_size_and_ignores_later_edits(monkeypatch):
    monkeypatch.setattr(recent, "CACHED_BYTES", 0)
    held = lista.Dictionary(atoms := ATOMS.copy())
    first = lista.solve(X, held, 0.1).codes
    atoms[:], np.asarray(held)[:] = 0, 0
    lista.clear_cache()
    monkeypatch.setattr(unit_atoms, "matmul", None)  # no set-up can be made now
    assert lista.solve(X, held, 0.1).codes.equal(first)


@pytest.mark.parametrize(
    ("atoms", "cause"), [([1.0, 2.0], "shape"), ([[np.nan]], "NaN"), ([["a"]], "numbers")]
)
def test_bad_atoms_are_refused(atoms, cause):
    with pytest.raises(lista.InputError, match=cause):
        lista.Dictionary(atoms)


class Steps(Operator):
    """Each atom is a step, so the product is a running sum."""

    n_atoms = n_features = 20
    device, matrix = torch.device("cpu"), np.triu(np.ones((20, 20)))
    norm = np.linalg.norm(matrix, 2)

    def product(self, codes):
        return codes.cumsum(-1)

    def adjoint(self, signals):
        return signals.flip(-1).cumsum(-1).flip(-1)

    def to(self, device):
        return self


def test_each_method_says_what_it_needs():
    codes = lista.solve(X, Steps(), 0.1, method="fista").codes
    assert textbook_gap(X, Steps.matrix, codes, 0.1).max() <= 1e-4
    for method in "cd", "admm":
        with pytest.raises(lista.InputError, match="needs a Dictionary"):
            lista.solve(X, Steps(), 0.1, method=method)
