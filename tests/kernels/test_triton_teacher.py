"""The GPU teacher and its kernels: on a GPU, and everywhere on the simulated one."""

import numpy as np
import pytest
import torch

import lista
from lista.kernels import backend, reference
from lista.problem.certificate import certify
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.solvers import teacher_torch
from tests.helpers import coherent, gaussian, textbook_gap

pytestmark = pytest.mark.cuda


def tensors(*arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, device="cuda") for array in arrays]


def solve(x, atoms, alpha, tol=1e-8, init=None, dtype=torch.float64, **lasso):
    """Checks the codes against the textbook's gap."""
    x, atoms = tensors(x, atoms, dtype=dtype)
    codes = lista.solve(x, atoms, alpha, tol=tol, init=init, **lasso).codes
    assert codes.is_cuda and codes.dtype is dtype
    assert textbook_gap(x.cpu(), atoms.cpu(), codes.cpu(), alpha, **lasso).max() <= tol
    return codes.cpu()


@pytest.fixture
def first_pass_only(monkeypatch):
    monkeypatch.setattr(teacher_torch, "iterate", lambda *_: pytest.fail("took the general path"))


def search(x, atoms, thresholds, start=None, positive=False, single=True, steps=2000):
    """The kernel's codes and the reference's."""
    x, atoms, thresholds = tensors(x, atoms, thresholds)
    gram, targets = atoms @ atoms.T, x @ atoms.T
    start = torch.zeros_like(targets) if start is None else tensors(start)[0]
    settings, rough = (positive, 0.0, steps, min(atoms.shape)), gram.float() if single else None
    found = backend.attempt(
        "active_set", gram, targets, thresholds, start.clone(), *settings, rough
    )
    arrays = (part.cpu() for part in (gram, targets, thresholds, start))
    return found.cpu(), reference.active_set(*arrays, *settings)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (3, 9), (37, 13), (128, 31)], ids=str)
def test_the_search_matches_the_reference(shape, single, positive):
    x, atoms = gaussian(3, *shape)
    generator = np.random.default_rng(0)
    for kind in (), (shape[0],), (3, 1), (3, shape[0]):
        thresholds = generator.uniform(0.01, 0.1, kind)
        start = abs(generator.normal(size=(3, shape[0]))) if kind == () else None
        found, expected = search(x, atoms, thresholds, start, positive, single)
        torch.testing.assert_close(found, expected, atol=1e-11, rtol=0)


@pytest.mark.parametrize("single", [False, True])
def test_free_and_barred_atoms(single):
    x, atoms = gaussian(4, 37, 13)
    thresholds = np.random.default_rng(0).choice([0, 0.05, np.inf], (4, 37), p=[0.1, 0.5, 0.4])
    found, expected = search(x, atoms, thresholds, np.ones((4, 37)), single=single)
    torch.testing.assert_close(found, expected, atol=1e-11, rtol=0)
    pulls = abs((x - found.numpy() @ atoms) @ atoms.T)
    assert (pulls <= thresholds + 1e-13).all() and not found[thresholds == np.inf].any()


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e200])
def test_a_poisoned_row_ends_and_harms_no_other(poison, single):
    x, atoms = gaussian(3, 37, 13)
    start = np.zeros((3, 37))
    x[0, 5] = start[1, 7] = poison
    found, expected = search(x, atoms, 0.05, start, single=single, steps=100)
    assert found.isfinite().all()
    torch.testing.assert_close(found[2], expected[2])


@pytest.mark.parametrize("positive", [False, True])
def test_the_fused_certificate_matches_the_problems(positive):
    x, atoms = tensors(*gaussian(5, 131, 133))
    penalty = Penalty.create(0.1, positive, np.linspace(0.5, 2, 131), 0.3)
    problem = Problem.create(atoms, penalty._replace(row_factors=x[:, :1].abs() * 10))
    sets = torch.stack([(x @ atoms.T).relu() / 3, torch.zeros_like(x @ atoms.T)])
    found = teacher_torch._certify(problem, x, sets, problem.thresholds())
    for number, codes in enumerate(sets):
        expected = certify(problem, x, codes)
        torch.testing.assert_close(found[1, number], expected.gap.cpu())
    negative = teacher_torch._certify(problem, x, -sets, problem.thresholds())
    assert negative[1, 0].isnan().tolist() == [positive] * 5


def test_the_fused_certificate_knows_a_barred_atom_and_declines_a_free_one():
    codes, correlations = tensors([[[2.0, 0], [2, 1], [2, 0]]], [[[1.0, 9], [1, 9], [1, 0]]])
    (thresholds,) = tensors([[1, np.inf], [1, np.inf], [1, 0]])
    gaps = backend.attempt("duality_gaps", codes, codes, correlations, thresholds, False)[1, 0]
    assert gaps[0] == 0 and gaps[1:].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "options", [{}, {"positive": True}, {"weights": np.linspace(0.5, 2, 37)}, {"l2": 0.1}], ids=list
)
def test_ordinary_rows_need_one_pass(options, dtype, first_pass_only):
    x, atoms = gaussian(6, 37, 13)
    x[0], x[1], atoms[3], atoms[4] = 0, x[1] * 1e-12, 0, atoms[5]
    tol = 1e-4 if dtype is torch.float32 else 1e-10
    codes = solve(x, 3 * atoms, 0.05, tol, dtype=dtype, **options)
    solve(x * 1e15, atoms * 1e-9, 2e4, tol, codes * 1e24, dtype, **options | {"l2": 0})


def test_rows_like_faces_need_one_pass(first_pass_only):
    solve(*coherent(4, 120, 30), 0.001)


def test_rows_outgrow_each_number_of_slots(first_pass_only):
    x, atoms = gaussian(3, 250, 150)
    sizes = (solve(x * [[0.02], [0.1], [1]], atoms, 0.003) != 0).sum(1)
    assert sizes[0] < 60 and 64 < sizes[1] < 120 and sizes[2] > 128


def test_a_guess_in_tf32_decides_nothing():
    from tests.simulated_gpu.runtime import tf32_products

    x, atoms = coherent(2, 256, 40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lista.solvers.unit_rows.SMALL", 0)
        plain = solve(x, atoms, 0.001)
        with tf32_products():
            torch.testing.assert_close(solve(x, atoms, 0.001), plain, atol=1e-9, rtol=0)


def test_rows_too_ill_conditioned_for_float32():
    x, atoms = gaussian(4, 37, 13)
    solve(1 + x / 3000, 1 + atoms / 3000, 1e-5, tol=1e-6)


def test_masks_and_dictionaries_with_no_gram_matrix():
    solve(*gaussian(2, 37, 13), 0.05, positive=True, l2=0.1, mask=np.arange(13) > 2)
    solve(*gaussian(2, 100, 60), 0.01, mask=np.arange(60) > 2)
    solve(*gaussian(2, 2100, 9), 0.05)


@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_a_bound_on_the_residual(epsilon, allow_numba):
    x, atoms = gaussian(3, 37, 13)
    found = lista.solve(x, atoms, epsilon=epsilon, device="cuda")
    allow_numba(False)
    expected = lista.solve(x, atoms, epsilon=epsilon, device="cpu")
    np.testing.assert_allclose(found.codes.abs().sum(1), expected.codes.abs().sum(1), rtol=2e-4)


@pytest.mark.parametrize(
    ("alpha", "options"),
    [
        (0, {"positive": True}),
        (0, {"positive": True, "sum_to": 1}),
        (np.array([0.1, 0.02, 0.3]), {"weights": np.resize([np.inf, 1, 2, 1, 1], (3, 12))}),
        (0.1, {"weights": np.resize([0, np.inf, 2, 1, 1], (3, 12))}),
    ],
    ids=["least_squares", "simplex", "barred", "free_and_barred"],
)
def test_thresholds_of_zero_and_infinity(alpha, options, allow_numba):
    x, atoms = gaussian(3, 12, 20)
    found = lista.solve(x, atoms, alpha, tol=1e-10, device="cuda", **options).codes
    allow_numba(False)
    expected = lista.solve(x, atoms, alpha, tol=1e-10, device="cpu", **options).codes
    torch.testing.assert_close(found, expected, atol=1e-6 if "sum_to" in options else 1e-13, rtol=0)


def test_a_row_that_stops_short_has_an_honest_gap():
    x, atoms = gaussian(3, 37, 13)
    with pytest.warns(lista.ConvergenceWarning):
        found = lista.solve(x, atoms, 0.01, max_iter=3, device="cuda")
    np.testing.assert_allclose(found.gap, textbook_gap(x, atoms, found.codes, 0.01))


def test_half_precision_codes_borrow_a_dual_point(first_pass_only):
    x, atoms = tensors(*gaussian(4, 37, 13), dtype=torch.float16)
    found = lista.solve(x, atoms, 0.1)
    assert found.codes.dtype is torch.float16 and found.converged.all()
