import numpy as np
import pytest
import torch
from sklearn.linear_model import ElasticNet, LassoLars

import lista
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.solvers.batch import Batch
from lista.solvers.start import with_thin_start
from tests.helpers import coherent, gaussian, textbook_gap


@pytest.fixture(params=["cd", "cd in torch", "ista", "fista", "admm"])
def method(request, allow_numba):
    allow_numba(request.param != "cd in torch")
    return request.param.split()[0]


def test_codes_agree_with_scikit_learn(method):
    x, atoms = gaussian(8)
    atoms = atoms * np.linspace(0.5, 2, len(atoms))[:, None]
    expected = LassoLars(0.1 / x.shape[1], fit_intercept=False).fit(atoms.T, x.T).coef_
    solution = lista.solve(x, atoms, 0.1, method=method, tol=1e-9)
    np.testing.assert_allclose(solution.codes, expected, atol=1e-5)


@pytest.mark.parametrize("option", ["positive", "weights", "l2", "mask", "all"])
def test_options_are_certified(method, option):
    x, atoms = gaussian(8)
    generator = np.random.default_rng(1)
    options = {
        "positive": True,
        "weights": generator.uniform(0.5, 2, len(atoms)),
        "l2": 0.3,
        "mask": generator.random(x.shape) < 0.7,
    }
    options = options if option == "all" else {option: options[option]}
    x = np.where(options.get("mask", True), x, np.nan)
    solution = lista.solve(x, atoms, 0.1, method=method, tol=1e-6, **options)
    gaps = textbook_gap(x, atoms, solution.codes, 0.1, **options)
    assert gaps.max() <= 1e-6
    np.testing.assert_allclose(solution.gap, gaps, atol=1e-10)
    assert bool(solution.codes.min() >= 0) == ("positive" in options)


def test_elastic_net_agrees_with_scikit_learn():
    x, atoms = gaussian(4)
    peer = ElasticNet(0.4 / x.shape[1], l1_ratio=0.25, fit_intercept=False, tol=1e-12)
    codes = lista.solve(x, atoms, 0.1, l2=0.3, tol=1e-12).codes
    np.testing.assert_allclose(codes, peer.fit(atoms.T, x.T).coef_, atol=1e-6)


@pytest.mark.parametrize("in_numba", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_random_problems_are_certified(seed, in_numba, allow_numba):
    allow_numba(in_numba)
    generator = np.random.default_rng(seed)
    n_rows, n_atoms, n_features = np.exp(generator.uniform(0, [4, 5.5, 4.5])).astype(int)
    x, atoms = (coherent if seed % 3 == 0 else gaussian)(n_rows, n_atoms, n_features, seed)
    atoms *= np.exp(generator.uniform(-1, 1, (n_atoms, 1)))
    alpha = abs(x @ atoms.T).max() * 10 ** generator.uniform(-3.5, -0.2)
    options = {"positive": seed % 4 == 1, "l2": 0.01 * (seed % 5 == 2)}
    solution = lista.solve(x, atoms, alpha, tol=1e-7, **options)
    assert textbook_gap(x, atoms, solution.codes, alpha, **options).max() <= 1.01e-7


@pytest.mark.parametrize("in_numba", [True, False])
def test_coherent_atoms_in_float32(in_numba, allow_numba):
    allow_numba(in_numba)
    x, atoms = (part.astype(np.float32) for part in coherent())
    solution = lista.solve(x, atoms, 0.001)
    assert solution.codes.dtype == solution.gap.dtype == torch.float32
    assert textbook_gap(x, atoms, solution.codes, 0.001).max() <= 1e-4


def test_a_warm_start_needs_few_steps(method):
    x, atoms = gaussian()
    best = lista.solve(x, atoms, 0.05, tol=1e-12).codes
    assert lista.solve(x, atoms, 0.05, method=method, init=best, max_iter=2).converged.all()
    far = lista.solve(x[:4], atoms, 0.05, method=method, init=np.ones((4, len(atoms))))
    assert textbook_gap(x[:4], atoms, far.codes, 0.05).max() <= 1e-4


def test_unconverged_rows_are_flagged_and_counted_once(method):
    x, atoms = gaussian(10)
    x[:3] = 0
    with pytest.warns(lista.ConvergenceWarning, match="7 of 10 rows") as caught:
        solution = lista.solve(x, atoms, 0.01, method=method, max_iter=3)
    assert len(caught) == 1
    assert solution.converged.tolist() == [True] * 3 + [False] * 7
    np.testing.assert_allclose(
        solution.gap, textbook_gap(x, atoms, solution.codes, 0.01), atol=1e-9
    )


def test_sparse_output_and_leading_dimensions():
    x, atoms = gaussian(24)
    dense = lista.solve(x, atoms, 0.1).codes
    assert lista.solve(x, atoms, 0.1, sparse=True).codes.to_dense().equal(dense)
    stacked = lista.solve(x.reshape(2, 12, -1), atoms, 0.1)
    assert stacked.codes.equal(dense.reshape(2, 12, -1)) and stacked.gap.shape == (2, 12)
    assert lista.solve(x[5], atoms, 0.1).codes.equal(dense[5])


def test_a_dictionary_too_large_for_its_gram_matrix():
    x, atoms = gaussian(3, 60_000, 12)
    codes = lista.solve(x, atoms, 0.05).codes.numpy()
    pull = (x - codes @ atoms) @ atoms.T
    assert abs(pull).max() <= 0.05 * 1.001
    np.testing.assert_allclose(pull[codes != 0], 0.05 * np.sign(codes[codes != 0]), rtol=1e-3)


@pytest.mark.parametrize("l2", [0, 0.05])
def test_a_dense_start_is_thinned_and_a_good_one_kept(l2):
    x, atoms = gaussian(3, 400, 6)
    problem, best = (
        Problem.create(atoms, Penalty(0.01, l2=l2)),
        lista.solve(x, atoms, 0.01, l2=l2).codes,
    )
    noise = np.random.default_rng(0).standard_normal(best.shape)
    start = best.numpy() + noise * np.array([[0], [1e-9], [1]])
    given, thin = start.copy(), with_thin_start(problem, Batch(x, init=start)).init
    assert thin[0].equal(best[0]) and (start == given).all()
    assert (
        thin[1].count_nonzero() <= max(6, best[1].count_nonzero()) and thin[2].count_nonzero() == 6
    )
    codes = lista.solve(x, atoms, 0.01, l2=l2, init=start).codes
    assert textbook_gap(x, atoms, codes, 0.01, l2=l2).max() <= 1e-4
