import numpy as np
import pytest
from scipy.optimize import linprog, minimize

import lista
from tests.helpers import coherent, gaussian


@pytest.fixture(autouse=True, params=["numba", "torch"])
def backend(request, allow_numba):
    allow_numba(request.param == "numba")


@pytest.mark.parametrize("make", [gaussian, coherent])
def test_basis_pursuit_agrees_with_a_linear_program(make):
    x, atoms = make(4, 60, 15)
    weights = np.linspace(1, 2, 60)
    codes = lista.solve(x, atoms, epsilon=0, weights=weights, tol=1e-7).codes.numpy()
    np.testing.assert_allclose(codes @ atoms, x, atol=1e-8)
    for row, code in zip(x, codes, strict=True):
        best = linprog(np.tile(weights, 2), A_eq=np.hstack([atoms.T, -atoms.T]), b_eq=row)
        assert weights @ abs(code) == pytest.approx(best.fun, rel=1e-6)


def test_the_epsilon_program_agrees_with_a_general_solver():
    x, atoms = gaussian(3, 20, 8)
    codes, signed = lista.solve(x, atoms, epsilon=0.2).codes.numpy(), np.vstack([atoms, -atoms])
    assert np.linalg.norm(x - codes @ atoms, axis=1).max() <= 0.2
    for row, code in zip(x, codes, strict=True):
        inside = {"type": "ineq", "fun": lambda z, row=row: 0.04 - ((z @ signed - row) ** 2).sum()}
        best = minimize(
            np.sum, np.zeros(40), bounds=[(0, None)] * 40, constraints=inside, tol=1e-10
        )
        assert abs(code).sum() == pytest.approx(best.fun, rel=1e-4)


@pytest.mark.parametrize("epsilon", [0, 0.05])
def test_infeasible_rows_are_reported(epsilon):
    x, atoms = gaussian(4, 5, 12)
    x[0], x[1] = atoms[0] - 2 * atoms[3], 0
    with pytest.warns(lista.ConvergenceWarning, match="2 are infeasible"):
        solution = lista.solve(x, atoms, epsilon=epsilon)
    assert solution.infeasible.tolist() == [False, False, True, True]
    assert solution.converged.tolist() == [True, True, False, False]


def test_centred_signals_are_feasible_despite_their_rounding():
    x, atoms = (part - part.mean(1, keepdims=True) for part in gaussian(6, 40, 12))
    rounded = lista.solve(x + 2e-6, atoms.astype(np.float32), epsilon=0).codes.abs().sum(1)
    np.testing.assert_allclose(rounded, lista.solve(x, atoms, epsilon=0).codes.abs().sum(1), 2e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_signals_just_outside_epsilon(dtype):
    x, atoms = gaussian(30, 40, 12)
    x = (x * (1 + np.logspace(-6, -2, 30))[:, None]).astype(dtype)
    codes = lista.solve(x, atoms, epsilon=1.0).codes.double().numpy()
    # So close, one atom does it, by the smaller root of |x - z * d| = 1.
    x = x.astype(float)
    pull = abs(x @ atoms.T).max(1)
    best = pull - np.sqrt(pull**2 + 1 - (x**2).sum(1))
    np.testing.assert_allclose(abs(codes).sum(1)[:20], best[:20], rtol=2e-4)


@pytest.mark.filterwarnings("ignore::lista.ConvergenceWarning")
@pytest.mark.parametrize(
    ("dtype", "epsilon", "least"),
    [("f4", 1e-9, 0), ("f4", 1e-5, 1), ("f4", 0.01, 1), ("f2", 1e-5, 0), ("f2", 0.2, 0.5)],
)
def test_converged_codes_are_within_epsilon_as_returned(dtype, epsilon, least):
    x, atoms = gaussian(30, 40, 12)
    solution = lista.solve(x := x.astype(dtype), atoms, epsilon=epsilon)
    passed = solution.converged.numpy()
    norms = np.linalg.norm(x - solution.codes.double().numpy() @ atoms, axis=1)
    assert passed.mean() >= least and (norms[passed] <= epsilon * (1 + 1e-12)).all()


@pytest.mark.parametrize("length", [1e-6, 1e-9, 1e-13])
def test_a_short_atom_is_neither_rounding_nor_out_of_reach(length):
    codes = lista.solve([[1, 1e-5], [0, 1]], np.diag([1, length]), epsilon=0).codes
    np.testing.assert_allclose(codes.numpy() * [1, length], [[1, 1e-5], [0, 1]], atol=1e-6)
