"""Non-negative least squares, fixed sums, and penalties that differ by row."""

import numpy as np
import pytest
import torch
from scipy.optimize import linprog, minimize, nnls

import lista
from lista.problem.penalty import Penalty
from tests.helpers import coherent, gaussian, textbook_gap, unit


@pytest.fixture(autouse=True, params=["numba", "torch"])
def back_end(request, allow_numba):
    allow_numba(request.param == "numba")


def residual_norms(x, atoms, codes):
    return np.linalg.norm(x - np.asarray(codes, float) @ atoms, axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("make", [gaussian, coherent])
@pytest.mark.parametrize("shape", [(2, 3), (5, 30), (30, 40), (45, 22), (200, 12), (2100, 40)])
def test_non_negative_least_squares_agrees_with_scipy(shape, make, dtype):
    x, atoms = (part.astype(dtype) for part in make(12, *shape))
    x[0], x[1], x[2] = 0, atoms[:2].sum(0), -atoms[0]
    found = lista.solve(x, atoms, 0, positive=True)
    x, atoms = x.astype(float), atoms.astype(float)
    expected = [nnls(atoms.T, row, maxiter=10**5)[1] for row in x]
    assert found.codes.min() >= 0
    np.testing.assert_allclose(residual_norms(x, atoms, found.codes), expected, 1e-4, 3e-6)


@pytest.mark.filterwarnings("ignore::lista.ConvergenceWarning")
@pytest.mark.parametrize("method", ["cd", "fista"])
def test_a_wrong_code_cannot_pass(method):
    """The residual is all but orthogonal to every atom, yet a far-off code fits exactly."""
    atoms, x = np.array([[1, 0], [-1, 1e-6]]), np.array([[0.0, 1.0]])
    found = lista.solve(x, atoms, 0, positive=True, method=method, max_iter=50)
    assert not found.converged or residual_norms(x, atoms, found.codes) < 1e-3
    x, atoms = coherent(20, 60, 30)
    best = np.array([nnls(atoms.T, row)[1] for row in x]) ** 2
    for max_iter in 1, 3, 10, 30:
        found = lista.solve(x, atoms, 0, positive=True, method=method, max_iter=max_iter)
        excess = 1 - best / residual_norms(x, atoms, found.codes) ** 2
        assert (excess <= found.gap.numpy() + 1e-9).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("make", [gaussian, coherent])
@pytest.mark.parametrize(
    ("shape", "total"), [((1, 4), 1), ((4, 30), 1), ((60, 20), 1), ((60, 20), 0.01), ((60, 20), 50)]
)
def test_the_simplex_meets_its_optimality_conditions(shape, total, make, dtype):
    x, atoms = (part.astype(dtype) for part in make(12, *shape))
    x[0], x[1] = 0, total * atoms[:3].mean(0)
    codes = lista.solve(x, atoms, 0, positive=True, sum_to=total).codes.double().numpy()
    assert codes.min() >= 0
    np.testing.assert_allclose(codes.sum(1), total, rtol=1e-6)
    residuals = x - codes @ atoms
    pulls = residuals @ atoms.T  # no vertex of the simplex may lie downhill
    gaps = total * pulls.max(1) - (codes * pulls).sum(1)
    assert (gaps <= 1e-2 * (residuals**2).sum(1) + 1e-5 * total**2).all()


@pytest.mark.parametrize("method", ["cd", "admm"])
@pytest.mark.parametrize("positive", [False, True])
def test_a_fixed_sum_agrees_with_a_general_solver(positive, method):
    x, atoms = gaussian(3, 9, 6)
    weights, mask = np.linspace(0.5, 2, 9), np.arange(6) > 0
    options = {"weights": weights, "mask": mask, "l2": 0.1, "positive": positive}
    codes = lista.solve(x, atoms, 0.05, sum_to=2, tol=1e-10, method=method, **options).codes
    both, prices = np.vstack([np.eye(9), -np.eye(9)]), 0.05 * np.tile(weights, 2)
    for row, code in zip(x, codes, strict=True):

        def objective(parts, row=row):
            z = parts @ both
            return ((row - z @ atoms)[mask] ** 2).sum() / 2 + prices @ parts + 0.05 * z @ z

        best = minimize(
            objective,
            np.zeros(18),
            bounds=[(0, None)] * 9 + [(0, 0 if positive else None)] * 9,
            constraints={"type": "eq", "fun": lambda parts: (parts @ both).sum() - 2},
            tol=1e-14,
        )
        np.testing.assert_allclose(code, best.x @ both, atol=1e-4)


@pytest.mark.parametrize("method", ["cd", "fista", "admm"])
@pytest.mark.parametrize("n_atoms", [3, 50])
def test_alpha_and_weights_for_each_row(n_atoms, method):
    (x, atoms), generator = gaussian(60, n_atoms), np.random.default_rng(0)
    alphas, weights = generator.uniform(0.02, 0.3, 60), generator.uniform(0.3, 3, (60, n_atoms))
    for given in None, weights[0], weights, weights[:, :1]:
        codes = lista.solve(x, atoms, alphas, weights=given, method=method).codes
        thresholds = alphas[:, None] * (1 if given is None else given)
        assert textbook_gap(x, atoms, codes, 1.0, weights=thresholds).max() <= 1e-4
    stacked = x.reshape(3, 20, 20), atoms, alphas.reshape(3, 20)
    again = lista.solve(*stacked, weights=weights[:, :1].reshape(3, 20, 1), method=method).codes
    assert again.reshape(60, -1).equal(codes)


@pytest.mark.parametrize("method", ["cd", "fista", "admm"])
@pytest.mark.parametrize("n_atoms", [4, 50])
def test_zero_frees_an_atom_and_infinity_bars_it(n_atoms, method):
    x, atoms = gaussian(30, n_atoms)
    weights = np.r_[0, np.inf, np.ones(n_atoms - 2)]
    start = np.ones((30, n_atoms))
    # A free atom is the same as taking its direction out of everything else.
    away = np.eye(20) - np.outer(atoms[0], atoms[0])
    for options in {}, {"init": start}:
        codes = lista.solve(x, atoms, 0.1, weights=weights, method=method, **options).codes.numpy()
        assert not codes[:, 1].any()
        assert textbook_gap(x @ away, atoms[2:] @ away, codes[:, 2:], 0.1).max() <= 1e-4
        np.testing.assert_allclose((x - codes @ atoms) @ atoms[0], 0, atol=1e-9)


def test_rows_with_and_without_a_penalty_mix():
    x, atoms = coherent(10, 30)
    alphas, weights = np.tile([0, 0.01], 5), np.r_[np.inf, np.ones(29)]
    codes = lista.solve(x, atoms, alphas, positive=True, weights=weights).codes.numpy()
    assert not codes[:, 0].any()
    np.testing.assert_allclose(codes[::2, 1:], [nnls(atoms[1:].T, r)[0] for r in x[::2]], atol=1e-7)
    assert textbook_gap(x[1::2], atoms[1:], codes[1::2, 1:], 0.01, True).max() <= 1e-4


@pytest.mark.parametrize(
    "program", [{"alpha": 0.05}, {"epsilon": 0.1}, {"alpha": 0.05, "sum_to": 1}]
)
def test_leaving_each_rows_own_atom_out(program):
    _, atoms = gaussian(1, 40, 10)
    codes = lista.solve(atoms, atoms, **program, exclude=np.arange(40), tol=1e-9).codes
    for row in 0, 17, 39:
        alone = lista.solve(atoms[row], np.delete(atoms, row, 0), **program, tol=1e-9).codes
        np.testing.assert_allclose(codes[row], np.insert(alone.numpy(), row, 0), atol=1e-4)
    pairs = np.stack([np.arange(40), np.full(40, -1)], 1)
    assert lista.solve(atoms, atoms, **program, exclude=pairs, tol=1e-9).codes.equal(codes)


def test_epsilon_for_each_row():
    x, atoms = gaussian(6)
    bounds = np.array([0, 0.01, 0.3, 0.9, 1.5, 0])
    codes = lista.solve(x, atoms, epsilon=bounds).codes.abs().sum(1)
    alone = [
        lista.solve(r, atoms, epsilon=e).codes.abs().sum() for r, e in zip(x, bounds, strict=True)
    ]
    np.testing.assert_allclose(codes, alone, rtol=2e-4)


def test_basis_pursuit_with_free_and_barred_atoms():
    x, atoms = gaussian(4, 30, 10)
    weights = np.random.default_rng(0).uniform(0.5, 2, (4, 30))
    weights[:, :2], weights[:, 2], x[3] = 0, np.inf, atoms[0] - atoms[1]
    codes = lista.solve(x, atoms, epsilon=0, weights=weights).codes.numpy()
    assert not codes[:, 2].any() and residual_norms(x, atoms, codes).max() < 2e-6
    weights, atoms, codes = np.delete(weights, 2, 1), np.delete(atoms, 2, 0), np.delete(codes, 2, 1)
    for row, prices, code in zip(x, weights, codes, strict=True):
        best = linprog(np.tile(prices, 2), A_eq=np.hstack([atoms.T, -atoms.T]), b_eq=row).fun
        assert prices @ abs(code) == pytest.approx(best, rel=2e-4, abs=1e-9)


def test_a_row_with_every_atom_barred():
    x, atoms = gaussian(2, 10, 5)
    weights = np.array([[1.0], [np.inf]])
    assert not lista.solve(x, atoms, 0.1, weights=weights).codes[1].any()
    with pytest.warns(lista.ConvergenceWarning, match="infeasible"):
        found = lista.solve(x, atoms, 0.1, weights=weights, sum_to=1)
    assert found.infeasible.tolist() == [False, True] and not found.codes[1].any()


def test_leaving_out_makes_no_matrix_of_rows_by_atoms(monkeypatch):
    sizes, select = [], Penalty.select

    def watched(*args):
        sizes.append((penalty := select(*args)).weights.numel())
        return penalty

    monkeypatch.setattr(Penalty, "select", watched)
    _, atoms = gaussian(1, 3000, 3)
    lista.solve(atoms, atoms, 0.9, exclude=np.arange(3000), sparse=True)
    assert max(sizes) < 3000**2 / 2


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("scale", [1e-170, 1e-20, 1.0, 1e170])
def test_a_few_atoms_at_any_scale_and_when_they_repeat(scale, positive):
    x, atoms = coherent(300, 3, 11)
    x, atoms = x - 0.3, np.vstack([atoms, atoms[0], 0 * atoms[0]][: 2 + positive])
    codes = lista.solve(x * scale, atoms, 1e-3 * scale, positive=positive, l2=0.01).codes / scale
    assert textbook_gap(x, atoms, codes, 1e-3, positive, l2=0.01).max() <= 1e-4
    codes = lista.solve(x * scale, atoms, 1e-3 * scale, positive=positive).codes / scale
    assert textbook_gap(x, atoms, codes, 1e-3, positive).max() <= 1e-4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": 0}, "plain least squares"),
        ({"alpha": [0.1, 0, 0.1]}, "plain least squares"),
        ({"alpha": [0.1, 0.1]}, "one for each row"),
        ({"alpha": [0.1, np.nan, 0.1]}, "finite"),
        ({"alpha": None, "epsilon": [1, -1, 1]}, "not negative"),
        ({"alpha": None, "epsilon": 0.1, "sum_to": 1}, "sum_to goes with alpha"),
        ({"weights": np.ones((2, 4))}, "shape"),
        ({"weights": [1, 1, np.nan, 1]}, "NaN"),
        ({"weights": [1, 1, -1, 1]}, "negative"),
        ({"sum_to": 0}, "sum_to"),
        ({"exclude": [0, 1, 4]}, "from 0 to 3"),
        ({"exclude": [0, 1]}, "for each row"),
        ({"exclude": np.eye(3, 4, dtype=bool)}, "numbers"),
        ({"x": [[1, 0], [1, np.nan], [0, 1]]}, "row 1, column 1"),
        ({"x": torch.tensor([[1, 0], [1, 1], [np.inf, 1]]), "mask": [1, 0]}, "row 2, column 0"),
    ],
)
def test_bad_input(options, cause):
    given = {
        "x": np.ones((3, 2)),
        "dictionary": unit(np.arange(1.0, 9).reshape(4, 2)),
        "alpha": 0.1,
    }
    with pytest.raises(lista.InputError, match=cause):
        lista.solve(**given | options)


def test_a_row_that_stops_short_of_its_sum_is_not_infeasible(monkeypatch):
    monkeypatch.setattr("lista.solvers.fixed_sum.MAX_ROUNDS", 0)
    weights = [[1.0, 1.0], [np.inf, np.inf]]
    with pytest.warns(lista.ConvergenceWarning, match="2 of 2 rows.*1 are infeasible"):
        found = lista.solve(np.eye(2), np.eye(2), 0.1, sum_to=1, weights=weights, method="fista")
    assert found.infeasible.tolist() == [False, True]
