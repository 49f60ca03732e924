"""An encoder's state dict and file reproduce it, or are refused."""

import io

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn.utils import parametrizations, prune

import lista
from lista.encoders import ARCHITECTURES
from lista.encoders.preprocessing import Preprocessing
from tests.helpers import gaussian

X, ATOMS = gaussian(60, 64, 16)
OTHER = gaussian(1, 64, 16, seed=1)[1]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_state_dict_carries_the_whole_encoder(arch, tmp_path):
    lasso = {"positive": True, "l2": 0.1, "weights": np.linspace(1, 2, 64)}
    trained = lista.train_encoder(50 * X, 3 * ATOMS, 2.0, arch=arch, depth=2, steps=2, **lasso)
    trained.preprocessing = Preprocessing(16, 9 * torch.eye(16).flip(0), center=True)
    torch.save(torch.nn.Sequential(trained).state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    fresh = ARCHITECTURES[arch](OTHER, 0.1, 2)
    torch.nn.Sequential(fresh).load_state_dict(
        safetensors.torch.load(safetensors.torch.save(state))
    )
    fresh.save(tmp_path / "encoder.safetensors")
    assert trained(X).any()
    for twin in fresh.eval(), lista.load_encoder(tmp_path / "encoder.safetensors"):
        torch.testing.assert_close(twin(X), trained(X), atol=1e-5, rtol=1e-4)
        torch.testing.assert_close(twin.gap(X), trained.gap(X), atol=1e-4, rtol=0)


def test_a_refused_state_changes_nothing():
    encoder, source = (ARCHITECTURES["lfista"](atoms, 0.1, 3) for atoms in (ATOMS, OTHER))
    before, state = encoder(X), source.state_dict()
    for bad, cause in (
        (dict(source.named_parameters()), "no `definition`"),
        (ARCHITECTURES["lista"](OTHER, 0.1, 3).state_dict(), "architecture lista"),
        (ARCHITECTURES["lfista"](OTHER, 0.1, 2).state_dict(), "no momentum of the shape"),
        (state | {"definition": state["definition"].float()}, "does not fit"),
        ({name: state[name] for name in state if name != "S"}, "no S of the shape"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            encoder.load_state_dict(bad, strict=False)
        assert encoder(X).equal(before)
    assert "0.W" in torch.nn.Sequential(encoder).load_state_dict({}, strict=False).missing_keys


def test_the_problem_cannot_be_changed_under_the_weights():
    encoder = ARCHITECTURES["admm"](ATOMS, 0.1, 2)
    gaps = encoder.gap(X)
    for name in "alpha", "dictionary", "positive", "l2", "depth", "atom_weights", "options":
        with pytest.raises(AttributeError, match=f"{name} cannot be changed"):
            setattr(encoder, name, getattr(encoder, name))
    encoder.dictionary.zero_()
    assert encoder.gap(X).equal(gaps)


def test_pruned_and_parametrized_weights_are_saved_as_their_values(tmp_path):
    encoder = ARCHITECTURES["lista"](ATOMS, 0.1, 2)
    prune.l1_unstructured(encoder, "S", 0.5)
    parametrizations.weight_norm(encoder, "W")
    encoder.S_orig.data *= 0.5  # as an optimiser's step would
    encoder.save(tmp_path / "encoder.safetensors")
    torch.testing.assert_close(lista.load_encoder(tmp_path / "encoder.safetensors")(X), encoder(X))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda encoder: encoder.register_forward_hook(lambda module, x, codes: 2 * codes),
        lambda encoder: setattr(encoder, "S", torch.nn.Parameter(torch.ones(3, 3))),
        lambda encoder: setattr(encoder, "preprocessing", Preprocessing(5)),
        lambda encoder: setattr(encoder, "preprocessing", torch.nn.Identity()),
        lambda encoder: encoder.preprocessing.layout.update(size=object()),
    ],
)
def test_what_would_not_load_is_not_saved(spoil, tmp_path):
    encoder, path = ARCHITECTURES["lista"](ATOMS, 0.1, 2), tmp_path / "encoder.safetensors"
    encoder.save(path)
    good = path.read_bytes()
    spoil(encoder)
    with pytest.raises(lista.InputError, match="was not saved"):
        encoder.save(path)
    assert path.read_bytes() == good
