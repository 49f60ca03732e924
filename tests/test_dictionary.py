import numpy as np
import pytest
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.utils.estimator_checks import parametrize_with_checks

import lista
from scripts.benchmarks.workloads import planted
from tests.helpers import gaussian


@pytest.mark.parametrize("seed", range(3))
def test_planted_atoms_are_recovered(seed):
    x, atoms = planted(seed)
    learned = lista.learn_dictionary(x, len(atoms), 0.1, seed=seed).numpy()
    np.testing.assert_allclose(np.linalg.norm(learned, axis=1), 1, rtol=1e-6)
    assert abs(atoms @ learned.T).max(1).min() > 0.99


def test_the_objective_is_no_worse_than_scikit_learns():
    x, _ = planted(0)
    peer = MiniBatchDictionaryLearning(30, alpha=0.1, max_iter=1, random_state=0).fit(x[:2000])

    def held_out(atoms):
        codes = lista.solve(x[2000:], atoms, 0.1).codes.numpy()
        return ((x[2000:] - codes @ atoms) ** 2).sum() / 2 + 0.1 * abs(codes).sum()

    assert held_out(lista.learn_dictionary(x[:2000], 30, 0.1).numpy()) <= held_out(peer.components_)


def test_seeds_and_scale():
    x = gaussian(300)[0]
    first, again, other = (lista.learn_dictionary(x, 9, 0.1, steps=9, seed=s) for s in (0, 0, 1))
    assert first.equal(again) and not first.equal(other)
    assert lista.learn_dictionary(x * 2.0**200, 9, 0.1 * 2.0**200, steps=9).equal(first)


def test_dead_and_duplicate_atoms_are_replaced():
    x, atoms = planted(0)
    init = np.vstack([np.tile(atoms[:1], (len(atoms) - 5, 1)), np.zeros((5, atoms.shape[1]))])
    learned = lista.learn_dictionary(x, len(atoms), 0.1, init=init).numpy()
    assert abs(learned @ learned.T - np.eye(len(atoms))).max() < 0.95


def test_non_negative_atoms_and_fewer_rows_than_atoms():
    atoms = lista.learn_dictionary(abs(gaussian(5)[0]), 8, 0.05, positive=True, positive_atoms=True)
    assert atoms.min() >= 0
    np.testing.assert_allclose(atoms.norm(dim=1), 1)


@parametrize_with_checks([lista.SparseCoder(n_atoms=3)])
def test_the_transformer_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_transformer_gives_the_solvers_codes():
    x, atoms = gaussian()
    codes = lista.SparseCoder(atoms, alpha=0.1, sparse=True, device="cpu").fit_transform(x)
    np.testing.assert_array_equal(codes.toarray(), lista.solve(x, atoms, 0.1).codes)


def test_non_negative_codes_keep_opposite_atoms():
    generator, half = np.random.default_rng(0), gaussian(1, 6, 12)[1]
    atoms = np.vstack([half, -half])
    x = (atoms[generator.integers(12, size=(2000, 2))] * generator.uniform(1, 2, (2000, 2, 1))).sum(
        1
    )
    found = lista.learn_dictionary(x, 12, 0.1, positive=True).numpy()
    assert (atoms @ found.T).max(1).min() > 0.99


@pytest.mark.parametrize("size", [1e4, 1e30])
def test_a_huge_row_does_not_spoil_the_atoms(size):
    x, atoms = planted(0)
    x[::500] = size * gaussian(6)[0]
    assert abs(atoms @ lista.learn_dictionary(x, 50, 0.1).numpy().T).max(1).min() > 0.98
