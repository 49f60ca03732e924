import numpy as np
import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.solvers.batch import Stopping
from lista.training import stages
from lista.training.checkpoints import Checkpoints
from lista.training.examples import Examples
from lista.training.loop import Hooks
from lista.training.train import Recipe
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
    x, atoms = coherent(1500)
    before, after = (
        lista.train_encoder(x[300:], atoms, 0.001, arch=arch, depth=2, steps=n) for n in (0, 60)
    )
    assert error(after, x[:300], atoms, 0.001) < error(before, x[:300], atoms, 0.001)
    tiny = lista.train_encoder([[2.0]], [[1.0]], 0.5, arch=arch, depth=1, steps=60)
    assert tiny([[2.0]]).item() == pytest.approx(1.5, abs=0.02)


@pytest.mark.parametrize("arch", ["lista", "lfista", "lista_low_rank"])
def test_coherent_atoms_get_sparse_codes_near_the_teachers(arch):
    x, atoms = coherent(1100)
    encoder = lista.train_encoder(x[100:], atoms, 0.001, arch=arch, steps=100)
    optimal, codes = lista.solve(x[:100], atoms, 0.001).codes, encoder(x[:100]).detach()
    assert (codes - optimal).square().sum() < 0.3 * optimal.square().sum()
    assert codes.count_nonzero() < 2 * optimal.count_nonzero()


@pytest.mark.parametrize("size", [1e4, 1e25])
@pytest.mark.parametrize("options", [{}, {"arch": "lista"}, {"target": "objective"}], ids=str)
@pytest.mark.filterwarnings("ignore::lista.ConvergenceWarning")
def test_a_few_huge_rows_do_not_spoil_training(options, size):
    spoiled = TRAIN * np.where(np.arange(1200) % 41 == 0, size, 1)[:, None]
    clean, found = (
        error(lista.train_encoder(x, ATOMS, 0.1, depth=2, steps=40, **options))
        for x in (TRAIN, spoiled)
    )
    assert found < 2 * clean


def test_copies_of_a_row_are_all_in_training_or_all_in_validation():
    training, validation = Examples(np.tile(TRAIN[:100], (3, 1)), None, np.arange(300)).split(0)
    assert len(validation.rows) == 30 and not set(training.rows % 100) & set(validation.rows % 100)


def test_a_checkpoint_of_another_form_of_the_network_is_passed_over():
    class Saved(Checkpoints):
        def load(self):
            return {"now.S": torch.ones(3, 3), "numbers": torch.tensor([9.0, 1, 0])}

    class Resuming(stages.Stages):
        def hooks(self, name, title):
            return Hooks(checkpoints=Saved())

    recipe, problem = Recipe("lista", 1, steps=10), Problem.create(ATOMS, Penalty(0.1))
    examples = recipe.examples(problem, TRAIN, stages.Stages())
    fresh, resumed = (recipe.train(problem, examples, s) for s in (stages.Stages(), Resuming()))
    assert resumed(TEST).equal(fresh(TEST))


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
