"""The Triton kernels against the reference: on a GPU, and everywhere on the simulated one."""

import numpy as np
import pytest
import torch

from lista.encoders import ARCHITECTURES
from lista.kernels import backend, reference
from tests.helpers import gaussian

pytestmark = pytest.mark.cuda


def tensors(*arrays, dtype=torch.float32):
    return [torch.tensor(array, dtype=dtype, device="cuda") for array in arrays]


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
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_fused_layers(arch, positive):
    x, atoms = gaussian(5, 37, 13)
    encoder = ARCHITECTURES[arch](atoms, 0.1, 2, positive=positive).to("cuda")
    with torch.no_grad():
        (x,) = tensors(x)
        torch.testing.assert_close(encoder(x), encoder.network.in_torch(x, encoder.derive()))
