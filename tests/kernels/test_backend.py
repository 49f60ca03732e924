"""Compiled kernels load only when they are used, and torch takes over when they cannot."""

import pytest
import torch

from lista.kernels import backend, reference
from tests.helpers import python

EVERY_CPU_KERNEL = """
import logging, sys, numpy, lista
from tests.helpers import faces, gaussian, textbook_gap
logging.basicConfig(stream=sys.stdout, format="%(message)s")
x, atoms = gaussian()
assert textbook_gap(x, atoms, lista.solve(x, atoms, 0.1).codes, 0.1).max() <= 1e-4
assert lista.train_encoder(x, atoms, 0.1, steps=2).gap(x).median() < 0.1
images, labels = faces(3, 6)
assert lista.SRC(device="cpu").fit(images[::2], labels[::2]).score(images[1::2], labels[1::2]) == 1
"""


@pytest.mark.parametrize(
    "breakage",
    ["import sys; sys.modules['numba'] = None", "import os; os.environ['NUMBA_DISABLE_JIT'] = '1'"],
)
@pytest.mark.slow
def test_without_numba_torch_takes_over_with_one_notice(breakage):
    (notice,) = python("-c", breakage + EVERY_CPU_KERNEL).splitlines()
    assert notice.startswith("numba cannot run here")


@pytest.mark.slow
def test_neither_library_is_imported_before_it_is_used():
    program = """
import sys, lista
lista.SRC, lista.train_encoder, lista.solve([[1.0]], [[1.0]], 0.5, method="fista")
print([name for name in sys.modules if name == "numba" or name.startswith("lista.kernels.gpu")])
"""
    assert python("-c", program).strip() == "[]"


def test_a_kernel_that_fails_is_not_tried_again(monkeypatch, caplog):
    monkeypatch.setitem(backend.KERNELS, "cpu", {"coordinate_descent": "no_such_module"})
    arguments = torch.zeros(4, 4), torch.ones(2, 4), torch.tensor(0.5), False, 3
    for _ in range(2):
        found = backend.run("coordinate_descent", *arguments)
        assert found[0].equal(reference.coordinate_descent(*arguments)[0])
    assert len(caplog.records) == 1
    backend.failed.remove(("cpu", "coordinate_descent"))
