"""Gregor & LeCun's MNIST table: logistic regression on the codes of CoD and of LCoD."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import scipy.sparse
import torch
from sklearn.linear_model import LogisticRegression

import lista
from lista.encoders import ARCHITECTURES
from scripts.benchmarks.tables import Table, percent
from scripts.benchmarks.workloads import Setting, mnist

ALPHA, N_ATOMS, ENCODER_ROWS = 0.5, 784, 30_000
PAPER = {5: (6.71, 2.33), 10: (5.24, 2.32), 50: (2.57, 2.29)}


def mnist_codes(setting: Setting) -> Iterator[Table]:
    data, device = mnist(setting), setting.device
    atoms = lista.learn_dictionary(data.train, N_ATOMS, ALPHA, device=device)

    @torch.no_grad()
    def test_error(coder: Callable[[Any], torch.Tensor]) -> str:
        train, test = (scipy.sparse.csr_array(coder(x).numpy()) for x in (data.train, data.test))
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegression(max_iter=150).fit(train, data.train_labels)
        return percent(1 - model.score(test, data.test_labels))

    rows: list[list[Any]] = []
    for steps, (cod, lcod) in PAPER.items():
        options: Any = {"arch": "lcod", "depth": steps, "device": device}
        learned = lista.train_encoder(data.train[:ENCODER_ROWS], atoms, ALPHA, **options)
        plain = ARCHITECTURES["lcod"](atoms, ALPHA, steps)
        rows.append([steps, test_error(plain), cod, test_error(learned), lcod])
    exact = test_error(lambda x: lista.solve(x, atoms, ALPHA, device=device).codes)
    rows.append(["Converged", exact, 2.15, "", ""])
    yield Table("mnist-codes", ["Steps", "CoD", "Paper", "LCoD", "Paper"], rows)
