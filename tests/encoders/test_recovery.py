"""Networks that aim at the true codes."""

import contextlib

import pytest
import torch

import lista
from lista.cli.recovery import gaussian_atoms, planted
from lista.cli.settings import RecoverySettings
from lista.encoders import ALISTA
from lista.encoders.inference import rough_gradients
from lista.kernels.layers import Layers
from tests.helpers import gaussian


@pytest.mark.parametrize("blurs", [False, True])
def test_training_feels_what_the_jump_costs(blurs):
    """Entries spread evenly over [0, 2] lose t^3 / 6 to a hard threshold t, of slope t^2 / 2."""
    values, threshold = torch.linspace(0, 2, 20_001)[None], torch.ones(1, requires_grad=True)
    kept = Layers(False, blurs).select(values, threshold, keep=20_000)
    assert kept.equal(values * (values > 1))
    (kept - values).square().mean().backward()
    assert float(threshold.grad) == pytest.approx(0.5 * blurs, abs=0.15 * blurs)  # it is blurred


@pytest.mark.parametrize("positive", [False, True])
def test_the_kernel_feels_the_same_jumps(positive):
    x, atoms = (torch.tensor(part).float() for part in gaussian(200, 40, 24))
    encoder, found = ALISTA(atoms, 0.3, 3, support=0.3, cooling=0.8, positive=positive), []
    for context, coder in (
        (rough_gradients, encoder),
        (rough_gradients, lambda x: encoder.network.in_torch(x, encoder.derive())),
        (contextlib.nullcontext, encoder),
    ):
        with context():
            loss = (coder(x) @ atoms - x).square().sum()
        found.append(torch.cat(torch.autograd.grad(loss, list(encoder.parameters()))))
    fused, plain, exact = found
    assert (fused - plain).norm() < 0.02 * plain.norm() < 0.1 * (exact - plain).norm()


@pytest.mark.parametrize("arch", ["alista", "lista_cp"])
def test_the_support_follows_the_true_codes_and_recovers_them(arch):
    atoms = gaussian_atoms(160, 80, 0)
    (x, codes), train = planted(atoms, RecoverySettings(active=0.04, n_signals=600), 0)
    encoder = lista.train_encoder(train, atoms, arch=arch, depth=11, steps=10)
    assert 0.08 < encoder.options["support"] < 0.16
    assert (encoder(x) - codes).norm() < 0.01 * codes.norm()
