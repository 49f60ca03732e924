import numpy as np
import pytest
import torch
from scipy.optimize import nnls
from sklearn.linear_model import orthogonal_mp

import lista
from tests.helpers import coherent, gaussian, unit

SHAPES = [(3, 5), (50, 20), (131, 67), (2100, 24)]


@pytest.fixture(autouse=True, params=["numba", "torch"])
def back_end(request, allow_numba):
    allow_numba(request.param == "numba")


@pytest.mark.parametrize("make", [gaussian, coherent])
@pytest.mark.parametrize("shape", SHAPES)
def test_it_agrees_with_scikit_learn_on_atoms_of_any_norm(shape, make):
    x, atoms = make(53, *shape)
    norms, count = np.geomspace(1e-3, 1e3, len(atoms)), min(shape[0], 9)
    codes = lista.omp(x, atoms * norms[:, None], count).codes.numpy() * norms
    np.testing.assert_allclose(
        codes, orthogonal_mp(atoms.T, x.T, n_nonzero_coefs=count).T, atol=1e-8
    )


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_it_stops_at_each_rows_epsilon(shape):
    x, atoms = gaussian(7, *shape)
    bounds = np.linspace(0.2, 0.9, 7)
    expected = [orthogonal_mp(atoms.T, row, tol=e**2) for row, e in zip(x, bounds, strict=True)]
    np.testing.assert_allclose(lista.omp(x, atoms, epsilon=bounds).codes, expected, atol=1e-8)
    assert not lista.omp(x, atoms, epsilon=1.01).codes.any()
    capped = lista.omp(x, atoms, 3, epsilon=bounds)
    assert capped.converged.tolist() == (np.count_nonzero(expected, 1) <= 3).tolist()


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_a_mask_is_the_same_as_leaving_entries_out(shape):
    x, atoms = gaussian(5, *shape)
    mask = np.random.default_rng(0).random(x.shape) < 0.7
    codes = lista.omp(np.where(mask, x, np.nan), atoms, 4, mask=mask).codes
    for row, seen, code in zip(x, mask, codes, strict=True):
        expected = orthogonal_mp(unit(atoms[:, seen]).T, row[seen], n_nonzero_coefs=4)
        np.testing.assert_allclose(
            code.numpy() * np.linalg.norm(atoms[:, seen], axis=1), expected, atol=1e-9
        )


@pytest.mark.parametrize(
    ("shape", "make"), [*((s, gaussian) for s in SHAPES), ((50, 20), coherent)]
)
def test_non_negative_codes_follow_a_loop_over_scipy(shape, make):
    x, atoms = make(10, *shape)
    count = min(shape[0], 8)
    for row, code in zip(x, lista.omp(x, atoms, count, positive=True).codes, strict=True):
        expected = np.zeros(len(atoms))
        while (expected > 0).sum() < count and (
            pulls := atoms @ (row - expected @ atoms)
        ).max() > 1e-10:
            support = [*np.flatnonzero(expected), pulls.argmax()]
            expected[support] = nnls(atoms[support].T, row)[0]
        np.testing.assert_allclose(code, expected, atol=1e-7)


def test_it_stops_when_nothing_is_left_to_explain():
    _, atoms = gaussian(1, 40, 30)
    atoms[5], atoms[6] = atoms[4], 0
    x = np.stack([0 * atoms[0], atoms[4], 2 * atoms[1] - atoms[9]])
    for scale in 1e-200, 1, 1e200:
        assert (lista.omp(x * scale, atoms, 20).codes != 0).sum(1).tolist() == [0, 1, 2]
    with pytest.warns(lista.ConvergenceWarning, match="1 of 2 rows"):
        found = lista.omp([[1, 0, 0], [0, 0, 1]], np.eye(2, 3), epsilon=0)
    assert found.converged.tolist() == [True, False]


def test_shapes_and_types():
    x, atoms = gaussian(12)
    expected = lista.omp(x, atoms, 3).codes
    assert lista.omp(x, lista.Dictionary(atoms), 3, sparse=True).codes.to_dense().equal(expected)
    assert lista.omp(x.reshape(3, 4, 20), atoms, 3).codes.equal(expected.reshape(3, 4, 50))
    assert lista.omp(x[0], atoms, 3).converged.shape == ()
    for dtype in torch.float32, torch.bfloat16:
        assert lista.omp(torch.tensor(x).to(dtype), atoms, 3).codes.dtype is dtype


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "pass n_nonzero"),
        ({"n_nonzero": 0}, "at least 1"),
        ({"n_nonzero": 3}, "more than the 2 atoms"),
        ({"epsilon": -1}, "not negative"),
        ({"n_nonzero": 1, "x": [[np.nan, 1]]}, "NaN"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(lista.InputError, match=cause):
        lista.omp(**{"x": [[1, 2]], "dictionary": np.eye(2)} | options)
