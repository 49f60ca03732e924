"""An encoder that takes alpha in the call."""

import numpy as np
import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES, LADMM
from lista.kernels import backend
from tests.helpers import gaussian

X, ATOMS = (torch.tensor(part).float() for part in gaussian(24, 12, 8))
ALPHAS = torch.tensor(np.random.default_rng(0).uniform(0.03, 0.3, 24)).float()


@pytest.fixture
def encoder():
    encoder, generator = LADMM(ATOMS, (0.03, 0.3), 2).eval(), torch.Generator().manual_seed(0)
    for slope in encoder.slopes.values():
        slope.data.normal_(0, 0.05, generator=generator)
    return encoder.requires_grad_(False)


@pytest.mark.parametrize("arch", [name for name in ARCHITECTURES if name != "adaptive"])
def test_untrained_it_is_the_parent_iteration_at_each_alpha(arch):
    ranged, single = (ARCHITECTURES[arch](ATOMS, alpha, 2) for alpha in [(0.03, 0.3), 0.2])
    torch.testing.assert_close(ranged(X, 0.2), single(X), atol=1e-4, rtol=1e-4)


def test_each_row_may_have_its_own_alpha(encoder):
    one_by_one = torch.stack([encoder(x, float(alpha)) for x, alpha in zip(X, ALPHAS, strict=True)])
    torch.testing.assert_close(encoder(X.view(4, 6, 8), ALPHAS.view(4, 6)).view(24, 12), one_by_one)
    exact = lista.solve(X, ATOMS, ALPHAS, tol=1e-8).codes
    torch.testing.assert_close(encoder.refine(X, 1e-8, ALPHAS).codes, exact)
    torch.testing.assert_close(encoder.gap(X, ALPHAS)[3], encoder.gap(X, ALPHAS[3])[3])


def test_it_keeps_the_fast_path(encoder, monkeypatch):
    monkeypatch.setattr(encoder.network, "in_torch", None)
    assert encoder(X, 0.05).any() and encoder(X, ALPHAS).any() and not backend.failed


def test_it_saves_loads_compiles_and_exports(encoder, here):
    encoder.save("ranged.safetensors")
    twin = LADMM(ATOMS, (1, 2), 2)
    twin.load_state_dict(encoder.state_dict())
    program = torch.export.export(encoder, (X, torch.tensor(0.1))).module()
    compiled = torch.compile(encoder, fullgraph=True, backend="eager")
    for coder in lista.load_encoder("ranged.safetensors"), twin, program, compiled:
        for alpha in 0.03, 0.2:
            torch.testing.assert_close(coder(X, torch.tensor(alpha)), encoder(X, alpha))
    torch.testing.assert_close(compiled(X, 0.2), encoder(X, 0.2))
    torch.testing.assert_close(compiled(X, 0.05), encoder(X, 0.05))
    with pytest.raises(RuntimeError, match="low, high"):
        LADMM(ATOMS, 0.1, 2).load_state_dict(encoder.state_dict())


def test_narrowing_the_range_keeps_the_network(encoder):
    narrow = lista.train_encoder(X, alpha=0.3, init=encoder.requires_grad_(), steps=0)
    torch.testing.assert_close(narrow(X), encoder(X, 0.3))


def test_an_alpha_that_it_was_not_trained_for_is_refused(encoder):
    for coder, alpha in (encoder, 0.31), (encoder, 2 * ALPHAS), (LADMM(ATOMS, 0.1), 0.2):
        with pytest.raises(lista.InputError, match="this encoder is for alpha"):
            coder(X, alpha)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "options", [{"alpha": (0.03, 0.3)}, {"alpha": 0.1, "learn_dictionary": True}]
)
@pytest.mark.parametrize("streams", [False, True])
def test_training_on_a_card_matches_the_cpu(options, streams, caplog):
    found = []
    for x in X, X.cuda():
        given = iter(x.split(12)) if streams else x
        encoder = lista.train_encoder(given, ATOMS, depth=1, steps=6, **options)
        found.append(encoder.decode(encoder(x, 0.1), like=x).cpu())
    torch.testing.assert_close(*found, atol=2e-3, rtol=0)
    assert not caplog.messages
