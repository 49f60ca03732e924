"""The Triton kernels against the reference: on a GPU, and everywhere in Triton's interpreter."""

import os

import numpy as np
import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES
from lista.kernels import backend, reference
from tests.helpers import coherent, gaussian, textbook_gap

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
pytestmark = [] if INTERPRETED else [pytest.mark.cuda]


@pytest.fixture(autouse=True)
def only_triton(monkeypatch):
    monkeypatch.setitem(backend.KERNELS, "cpu", backend.KERNELS["cuda"])


def tensors(*arrays, dtype=torch.float32):
    return [torch.tensor(array, dtype=dtype, device=DEVICE) for array in arrays]


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("n_atoms", [1, 3, 17, 129, 1207])
def test_coordinate_descent(n_atoms, positive):
    x, atoms = tensors(*gaussian(3, n_atoms, 11))
    coupling = -(atoms @ atoms.T).fill_diagonal_(0)
    for shape in (), (n_atoms,), (3, n_atoms):
        (thresholds,) = tensors(np.random.default_rng(0).uniform(0.05, 0.1, shape))
        arguments = coupling, x @ atoms.T, thresholds, positive, 7
        found = backend.run("coordinate_descent", *arguments)
        torch.testing.assert_close(found, reference.coordinate_descent(*arguments))


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("size", [2, 7, 33, 70])
def test_pivots(size, positive):
    x, atoms = tensors(*gaussian(2, size, 9), dtype=torch.float64)
    atoms[-1] = 0  # the artificial one
    tableau, correlations = (atoms @ atoms.T).expand(2, -1, -1), x @ atoms.T
    rest = torch.zeros_like(correlations), correlations, torch.full_like(correlations, 0.01)
    for steps in 4, 200:
        found = backend.run("pivot", tableau.clone(), *rest, positive, 1e-9, steps)
        expected = reference.pivot(tableau.clone(), *rest, positive, 1e-9, steps)
        torch.testing.assert_close(found[:, :-1], expected[:, :-1])
    gaps = textbook_gap(x.cpu(), atoms.cpu(), found.cpu() * atoms.any(1).cpu(), 0.01, positive)
    assert gaps.max() < 1e-7


@pytest.mark.parametrize(
    ("make", "alpha", "options"),
    [
        (gaussian, 0.25, {}),
        (coherent, 0.001, {}),
        (gaussian, 0.05, {"positive": True, "l2": 0.1, "mask": np.arange(13) > 2}),
    ],
)
def test_the_whole_teacher(make, alpha, options):
    x, atoms = make(2, 37, 13)
    solution = lista.solve(*tensors(x, atoms, dtype=torch.float64), alpha, tol=1e-8, **options)
    assert solution.codes.device.type == DEVICE
    assert textbook_gap(x, atoms, solution.codes.cpu(), alpha, **options).max() <= 1e-8


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_fused_layers(arch, positive):
    x, atoms = gaussian(5, 37, 13)
    encoder = ARCHITECTURES[arch](atoms, 0.1, 2, positive=positive).to(DEVICE)
    with torch.no_grad():
        (x,) = tensors(x)
        torch.testing.assert_close(encoder(x), encoder.network.in_torch(x, encoder.derive()))
