"""A job that cannot fit in memory is refused at once, with its size and the option to change."""

import numpy as np
import pytest

import lista
from lista._core import memory
from lista.encoders import ARCHITECTURES
from tests.helpers import gaussian, python

X, MANY = gaussian(20_000, 20_000, 4)


@pytest.mark.parametrize(
    ("job", "remedy"),
    [
        (lambda: lista.learn_dictionary(X, 10**6, 0.1), "n_atoms"),
        (lambda: lista.solve(X, MANY, 0.1), "sparse=True"),
        (lambda: ARCHITECTURES["lista"](MANY, 0.1), "fewer atoms"),
        (lambda: ARCHITECTURES["lcod"](MANY, 0.1), "fewer atoms"),
        (lambda: ARCHITECTURES["lista_cp"](MANY, 0.1, 5000), "lower depth"),
        (lambda: lista.train_encoder(X, MANY[:99], 0.1, depth=99, batch_size=9999), "batch_size"),
        (lambda: lista.SRC(features="laplacianfaces").fit(X, X[:, 0] > 0), "fisherfaces"),
    ],
)
def test_refusals(job, remedy, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda device: 1e9)
    with pytest.raises(lista.InputError, match=rf"about [\d,.]+ GB .* are 1.0 GB: .*{remedy}"):
        job()


def test_too_many_atoms_are_refused_whatever_the_memory(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda device: 1e15)
    with pytest.raises(lista.InputError, match="at most 500,000"):
        lista.learn_dictionary(X, 10**6, 0.1)


def test_lista_on_many_atoms_never_forms_its_square_matrix(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda device: 1e9)
    encoder = lista.train_encoder(X[:20], MANY, 0.1, arch="lista", depth=1, steps=1)
    assert np.isfinite(encoder(X[:2]).detach().numpy()).all()


def test_a_limit_on_the_process_counts():
    pytest.importorskip("resource")
    program = "import resource as r; r.setrlimit(r.RLIMIT_DATA, (2**30,) * 2)"
    report = "from lista._core import memory; print(memory.capacity())"
    assert int(python("-c", f"{program}; {report}")) == 2**30
