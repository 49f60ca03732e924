import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import lista
from tests.helpers import gaussian

MASK = np.random.default_rng(0).random((3, 6)) < 0.8


@pytest.fixture(autouse=True, params=["numba", "torch"])
def back_end(request, allow_numba):
    allow_numba(request.param == "numba")


def leaves(*arrays):
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


def inputs(n_atoms=9):
    x, atoms = gaussian(3, n_atoms, 6)
    return leaves(x, atoms * np.linspace(0.7, 2, n_atoms)[:, None])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"positive": True, "l2": 0.2},
        {"mask": MASK, "exclude": [0, 1, 2]},
        {"sum_to": 1.5},
        {"sum_to": 1, "positive": True, "mask": MASK, "l2": 0.1},
    ],
    ids=lambda options: " ".join(options),
)
@pytest.mark.parametrize("shapes", [((), (9,)), ((3,), (3, 9))], ids=["shared", "by_row"])
def test_the_lasso(shapes, options):
    def codes(x, atoms, alpha, weights):
        return lista.solve(x, atoms, alpha, weights=weights, tol=1e-12, **options).codes

    alpha, weights = (np.random.default_rng(1).uniform(0.5, 1, shape) for shape in shapes)
    assert gradcheck(codes, [*inputs(), *leaves(0.1 * alpha, weights)], fast_mode=True)


@pytest.mark.parametrize(
    "codes",
    [
        lambda x, atoms: lista.solve(x, atoms, 0.05),
        lambda x, atoms: lista.solve(x, atoms[:3], 0.05),
        lambda x, atoms: lista.solve(x[None], lista.Dictionary(atoms), [[0.05, 0.1, 9]]),
        lambda x, atoms: lista.solve(x, atoms, 0, positive=True),
        lambda x, atoms: lista.solve(x, atoms, 0, positive=True, sum_to=1, tol=1e-10),
        lambda x, atoms: lista.solve(x[0], atoms, 0.1, weights=[0, np.inf] + [1] * 7),
        lambda x, atoms: lista.omp(x, atoms, 3, mask=MASK),
    ],
)
def test_every_entry_of_the_jacobian(codes):
    assert gradcheck(lambda *given: codes(*given).codes, inputs())


def test_a_bound_on_the_residual():
    def codes(x, atoms, epsilon, weights):
        return lista.solve(x, atoms, epsilon=epsilon, weights=weights, tol=1e-9).codes

    given = [*inputs(), *leaves([0.1, 0.4, 2], np.linspace(1, 2, 9))]
    assert gradcheck(codes, given, eps=1e-4, atol=1e-4, fast_mode=True)
    assert gradcheck(
        lambda *both: codes(*both, 0, None), inputs(), eps=1e-4, atol=1e-3, fast_mode=True
    )


def test_float32_and_large_dictionaries():
    x, atoms = gaussian(70, 2100, 30)
    found = []
    for dtype in torch.float64, torch.float32:
        given = [torch.tensor(part, dtype=dtype, requires_grad=True) for part in (x, atoms, 0.3)]
        lista.solve(*given, tol=1e-6).codes.square().sum().backward()
        found.append([part.grad.double() for part in given])
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)
    ends = [lista.solve(x, atoms, 0.3 + h, tol=1e-12).codes.square().sum() for h in (1e-7, -1e-7)]
    assert float(found[0][2]) == pytest.approx(float(ends[0] - ends[1]) / 2e-7, rel=1e-4)


def test_no_graph_is_made_unless_it_is_wanted():
    x, atoms = inputs()
    with torch.no_grad():
        plain = lista.solve(x, atoms, 0.1).codes
    assert not plain.requires_grad and lista.solve(x, atoms, 0.1).codes.equal(plain)
    with pytest.warns(UserWarning, match="no gradients"):
        lista.solve(x, atoms, 0.1, sparse=True)
