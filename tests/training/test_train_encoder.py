import numpy as np
import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES
from lista.solvers.batch import Stopping
from lista.training import stages
from tests.helpers import coherent, gaussian

X, ATOMS = gaussian(1500, 30, 16)
TRAIN, TEST = X[:1200], X[1200:]


def error(encoder, x=TEST, atoms=ATOMS, alpha=0.1, **options):
    optimal = lista.solve(x, atoms, alpha, **options).codes
    return float((encoder(x).detach() - optimal).square().sum(1).mean())


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_training_lowers_the_held_out_error(arch):
    before, after = (
        lista.train_encoder(TRAIN, ATOMS, 0.1, arch=arch, depth=2, steps=n) for n in (0, 120)
    )
    assert error(after) < 0.95 * error(before) and not after.training


def test_the_default_beats_lista():
    default, paper = (
        lista.train_encoder(TRAIN, ATOMS, 0.1, arch=arch, steps=150) for arch in (None, "lista")
    )
    assert error(default) < error(paper) / 3


def test_the_objective_alone_and_non_negative_codes():
    options = {"arch": "lista", "depth": 2, "positive": True, "target": "objective"}
    before, after = (lista.train_encoder(TRAIN, ATOMS, 0.1, steps=n, **options) for n in (0, 120))
    assert error(after, positive=True) < error(before, positive=True) / 2 and after(TEST).min() == 0


def test_true_codes_are_recovered():
    generator, atoms = np.random.default_rng(0), gaussian(1, 100, 60)[1]
    codes = generator.standard_normal((1100, 100)) * (generator.random((1100, 100)) < 0.05)
    encoder = lista.train_encoder(
        codes[100:] @ atoms, atoms, 0.1, codes=codes[100:], depth=11, steps=40
    )
    missed = encoder(codes[:100] @ atoms).detach().numpy() - codes[:100]
    assert (missed**2).sum() < 1e-4 * (codes[:100] ** 2).sum()


@pytest.mark.parametrize(
    ("signal", "atom"), [(2.0**60, 1), (2.0**-60, 2.0**-20), (2.0**300, 2.0**40)]
)
def test_any_scale_trains_alike(signal, atom):
    plain = lista.train_encoder(TRAIN, ATOMS, 0.1, depth=2, steps=20)
    scaled = lista.train_encoder(
        TRAIN * signal, ATOMS * atom, 0.1 * signal * atom, depth=2, steps=20
    )
    torch.testing.assert_close(
        scaled(TEST * signal) * atom / signal, plain(TEST), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("arch", ["admm", "lista"])
def test_coherent_and_tiny_problems(arch):
    x, atoms = coherent(400)
    before, after = (
        lista.train_encoder(x[50:], atoms, 0.001, arch=arch, depth=2, steps=n) for n in (0, 60)
    )
    assert error(after, x[:50], atoms, 0.001) <= error(before, x[:50], atoms, 0.001)
    tiny = lista.train_encoder([[2.0]], [[1.0]], 0.5, arch=arch, depth=1, steps=60)
    assert tiny([[2.0]]).item() == pytest.approx(1.5, abs=0.02)


def test_seeds_and_modes():
    with torch.inference_mode():
        first = lista.train_encoder(TRAIN, ATOMS, 0.1, depth=1, steps=10)
    again, other = (
        lista.train_encoder(TRAIN, ATOMS, 0.1, depth=1, steps=10, seed=s) for s in (0, 1)
    )
    assert first(TEST).equal(again(TEST)) and not first(TEST).equal(other(TEST))


def test_divergence_stops_clearly_with_the_best_weights(monkeypatch):
    untrained = lista.train_encoder(TRAIN, ATOMS, 0.1, arch="lista", steps=0)
    for kind in ARCHITECTURES["lista"], ARCHITECTURES["tied_lista"]:
        monkeypatch.setattr(kind, "step_sizes", lambda self: dict.fromkeys(self.state_dict(), 1e6))
    with pytest.warns(lista.ConvergenceWarning, match="kept diverging"):
        encoder = lista.train_encoder(TRAIN, ATOMS, 0.1, arch="lista", steps=200)
    assert encoder(TEST).equal(untrained(TEST))


def test_uncertified_codes_are_named_and_left_out(monkeypatch):
    monkeypatch.setattr(stages, "default_stopping", lambda problem: Stopping(1e-4, 1))
    with pytest.warns(lista.ConvergenceWarning, match="20 of 50 teacher codes are uncertified"):
        lista.train_encoder(np.vstack([ATOMS, TRAIN[:20]]), ATOMS, 0.05, steps=1)


def test_unknown_names_list_the_choices():
    with pytest.raises(lista.InputError, match="lfista"):
        lista.train_encoder(TRAIN, ATOMS, 0.1, arch="lsita")
    with pytest.raises(lista.InputError, match="options are: density"):
        lista.train_encoder(TRAIN, ATOMS, 0.1, arch="lista_pruned", rank=3)
