import pytest
import torch

from lista.encoders import ARCHITECTURES
from tests.helpers import gaussian


@pytest.mark.parametrize("arch", ["tied_admm", "lista"])
@pytest.mark.parametrize("depth", [0, 1, 3])
def test_a_frozen_network_gives_the_codes_at_its_depth(arch, depth):
    x, atoms = (torch.tensor(part).float() for part in gaussian(20))
    encoder = ARCHITECTURES[arch](3 * atoms, 0.1, 3)
    codes = encoder.frozen_at(depth)(x)
    assert codes.any() and not codes.requires_grad
    torch.testing.assert_close(codes, encoder.codes_at(x, depth), atol=1e-5, rtol=1e-4)
