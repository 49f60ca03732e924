import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.utils.estimator_checks import parametrize_with_checks

import lista
from lista.training import dictionary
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


def test_a_given_dictionary_needs_no_fit_and_samples_may_be_sparse():
    x, atoms = gaussian()
    x[abs(x) < 0.2] = 0
    for options, expected in [
        ({}, lista.solve(x, atoms, 0.1)),
        ({"n_nonzero": 3}, lista.omp(x, atoms, 3)),
        ({"method": "omp", "epsilon": 0.3}, lista.omp(x, atoms, epsilon=0.3)),
        (
            {"alpha": 0, "positive": True, "sum_to": 1},
            lista.solve(x, atoms, 0, positive=True, sum_to=1),
        ),
    ]:
        coder = lista.SparseCoder(atoms, **options)
        np.testing.assert_array_equal(coder.transform(scipy.sparse.csc_matrix(x)), expected.codes)
    assert len(coder.get_feature_names_out()) == 50
    np.testing.assert_allclose(coder.inverse_transform(np.eye(50)), atoms)
    with pytest.warns(lista.ConvergenceWarning):
        lista.SparseCoder(atoms, max_iter=1).transform(x)
    learned = [
        lista.SparseCoder(n_atoms=5, max_iter=3).fit(given)
        for given in (x, scipy.sparse.csr_array(x))
    ]
    np.testing.assert_array_equal(*(coder.components_ for coder in learned))


def test_the_score_is_minus_what_the_codes_minimise():
    x, atoms = gaussian()
    for options, cost in [
        ({"l2": 0.2}, lambda z, r: (r**2).sum() / 2 + 0.1 * abs(z).sum() + 0.1 * (z**2).sum()),
        ({"epsilon": 0.5}, lambda z, r: abs(z).sum()),
        ({"n_nonzero": 2}, lambda z, r: (r**2).sum() / 2),
    ]:
        coder = lista.SparseCoder(atoms, **options)
        codes = coder.transform(x)
        assert coder.score(x) == pytest.approx(-cost(codes, x - codes @ atoms) / len(x))


def test_the_history_ends_at_the_objective_and_max_iter_counts_passes():
    x = 300 * planted(0)[0]
    coder = lista.SparseCoder(n_atoms=50, alpha=30, max_iter=20).fit(x)
    assert len(coder.history_) == 60 and coder.n_iter_ == 20
    assert coder.history_[0] > 1.5 * coder.history_[-1]
    assert np.mean(coder.history_[-10:]) == pytest.approx(-coder.score(x), rel=0.03)
    assert (
        lista.SparseCoder(n_atoms=4, positive_atoms=True, max_iter=3).fit(x).components_.min() >= 0
    )


@pytest.mark.parametrize("size", [64, 3000])
def test_a_stream_recovers_planted_atoms(size):
    (x, atoms), coder = planted(1), lista.SparseCoder(n_atoms=50)
    for _ in range(15):
        for start in range(0, len(x), size):
            coder.partial_fit(x[start : start + size])
        coder = pickle.loads(pickle.dumps(coder))
    assert (abs(atoms @ coder.components_.T).max(1) > 0.99).mean() > 0.9


def test_many_atoms_learn_from_sparse_codes(monkeypatch):
    monkeypatch.setattr(dictionary, "MAX_DENSE_ATOMS", 10)
    monkeypatch.setattr(dictionary.DenseMoments, "__init__", None)
    x, atoms = planted(0)
    assert abs(atoms @ lista.learn_dictionary(x, 50, 0.1).numpy().T).max(1).min() > 0.99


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
