"""Each kind of problem gives on a GPU what it gives on the CPU, gradients included."""

import numpy as np
import pytest
import torch

import lista
from lista.training import dictionary
from scripts.benchmarks.workloads import planted
from tests.helpers import gaussian

pytestmark = pytest.mark.cuda

WEIGHTS = np.tile(np.r_[0, np.inf, np.linspace(0.5, 2, 8)], (3, 1))
MASK = np.arange(12) > 1


@pytest.mark.parametrize(
    "code",
    [
        lambda x, atoms: lista.solve(x, atoms, 0, positive=True),
        lambda x, atoms: lista.solve(x, atoms, 0, positive=True, sum_to=1, tol=1e-8),
        lambda x, atoms: lista.solve(x, atoms, [0.05, 0.1, 0.2], exclude=[0, 1, 2]),
        lambda x, atoms: lista.solve(x, atoms, x.abs().amax(1) / 9, weights=x.new_tensor(WEIGHTS)),
        lambda x, atoms: lista.solve(x, atoms, epsilon=[0.7, 0.8, 0.9], tol=1e-8),
        lambda x, atoms: lista.omp(x, atoms, 3, mask=MASK),
        lambda x, atoms: lista.omp(x, atoms, 3, epsilon=[0.7, 0.8, 0.9], positive=True),
    ],
    ids=["nnls", "simplex", "exclude", "weights", "epsilon", "omp", "positive_omp"],
)
def test_codes_and_gradients(code):
    found = []
    for device in "cuda", "cpu":
        given = [torch.tensor(part, device=device).requires_grad_() for part in gaussian(3, 10, 12)]
        codes = code(*given).codes
        assert codes.device.type == device
        found.append([t.cpu() for t in (codes, *torch.autograd.grad(codes.square().sum(), given))])
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


def test_learning_from_sparse_codes(monkeypatch):
    monkeypatch.setattr(dictionary, "MAX_DENSE_ATOMS", 2)
    x = torch.tensor(planted(0)[0][:8])
    found = [lista.learn_dictionary(x.to(d), 4, 0.1, steps=2).cpu() for d in ("cuda", "cpu")]
    torch.testing.assert_close(*found, atol=0.02, rtol=0)


def test_the_transformer_takes_tensors_on_a_card():
    x = torch.tensor(gaussian(6, 4, 5)[0], device="cuda")
    coder = lista.SparseCoder(n_atoms=4, max_iter=2, device="cuda").fit(x).partial_fit(x)
    expected = lista.solve(x.cpu(), coder.components_, 0.1).codes
    np.testing.assert_allclose(coder.transform(x), expected, atol=1e-6)
    assert coder.score(x) > -0.5  # that of zero codes
