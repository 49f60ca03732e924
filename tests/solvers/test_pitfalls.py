"""What makes other solvers give wrong answers, hang or raise false alarms."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import lista
from tests.helpers import coherent, gaussian, python, textbook_gap


@pytest.fixture(params=["numba", "torch"])
def backend(request, allow_numba):
    allow_numba(request.param == "numba")


def test_zero_signals(backend):
    solution = lista.solve(np.zeros((3, 20)), gaussian()[1], 0.1)
    assert not solution.codes.any() and solution.converged.all() and not solution.gap.any()


@pytest.mark.parametrize("nudge", [0, 1e-14, 1e-10, 1e-7, 1e-4])
@pytest.mark.parametrize("alpha", [0.2, 0.002])
def test_zero_duplicate_and_nearly_parallel_atoms(backend, nudge, alpha):
    x, atoms = gaussian(20, 25)
    twins = atoms + nudge * gaussian(1, 25, seed=1)[1]
    atoms = np.vstack([np.zeros((2, 20)), atoms, twins, -atoms])
    codes = lista.solve(x, atoms, alpha).codes
    assert textbook_gap(x, atoms, codes, alpha).max() <= 1e-4 and not codes[:, :2].any()


@pytest.mark.parametrize(
    ("dtype", "signal", "atom"),
    [
        ("f4", 1e25, 1),
        ("f4", 1e-25, 1),
        ("f4", 1, 1e20),
        ("f4", 1e-15, 1e-20),
        ("f8", 1e200, 1e-90),
    ],
)
def test_any_scale(backend, dtype, signal, atom):
    x, atoms = gaussian()
    codes = lista.solve(
        (x * signal).astype(dtype), (atoms * atom).astype(dtype), 0.1 * signal * atom
    ).codes
    assert textbook_gap(x, atoms, codes.double() * (atom / signal), 0.1).max() <= 1.1e-4


def test_atoms_and_rows_of_very_different_sizes(backend):
    x, atoms = gaussian()
    x, atoms = x * np.logspace(-3, 2, 40)[:, None], atoms * np.logspace(-6, 2, 50)[:, None]
    assert textbook_gap(x, atoms, lista.solve(x, atoms, 0.05).codes, 0.05).max() <= 1e-4


@pytest.mark.parametrize(("make", "alpha"), [(gaussian, 0.2), (coherent, 0.001)])
def test_a_row_does_not_depend_on_its_batch_or_the_threads(make, alpha, threads):
    x, atoms = make(300)
    threads(2)
    together = lista.solve(x, atoms, alpha).codes
    threads(1)
    assert lista.solve(x[::-1], atoms, alpha).codes.flip(0).equal(together)
    assert lista.solve(x[77:78], atoms, alpha).codes.equal(together[77:78])


def test_every_kind_of_array(tmp_path):
    x, atoms = (np.round(20 * part) for part in gaussian())
    expected = lista.solve(x, atoms, 30.0).codes
    np.save(tmp_path / "x.npy", x)
    kinds = [
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        np.asfortranarray(x),
        np.repeat(x, 2, 1)[:, ::2],
        x.astype(">f8"),
        x.astype(np.int8),
        x.tolist(),
        torch.tensor(x, requires_grad=True),
        torch.tensor(x).int().T.contiguous().T,
    ]
    for signals in kinds:
        assert lista.solve(signals, atoms.astype(np.float16), 30.0).codes.equal(expected)
    for dtype in torch.float32, torch.float16, torch.bfloat16:
        codes = lista.solve(torch.tensor(x).to(dtype), atoms.astype(int), 30.0, tol=1e-3).codes
        assert codes.dtype == dtype
        np.testing.assert_allclose(codes.double(), expected, atol=0.02)


def test_a_dictionary_edited_in_place_is_noticed():
    x, atoms = gaussian()
    lista.solve(x, atoms, 0.1)
    atoms[7] = x[0]
    assert lista.solve(x, atoms, 0.1).codes[0, 7] == pytest.approx(0.9)


def test_calls_from_threads(threads):
    threads(2)
    problems = [coherent(100, seed=seed % 6) for seed in range(18)]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda problem: lista.solve(*problem, 0.01).codes, problems))
    for problem, codes in zip(problems, found, strict=True):
        assert textbook_gap(*problem, codes, 0.01).max() <= 1e-4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*worker processes")
def test_calls_from_forked_workers(threads):
    threads(2)
    x, atoms = gaussian(400, 300, 200)
    expected = lista.solve(x, atoms, 0.1).codes
    loader = torch.utils.data.DataLoader(
        x,
        batch_size=200,
        num_workers=2,
        timeout=60,
        multiprocessing_context="fork",
        collate_fn=lambda rows: lista.solve(np.stack(rows), atoms, 0.1).codes,
    )
    assert torch.cat(list(loader)).equal(expected)


@pytest.mark.slow
def test_without_a_compiler_triton_or_writable_cache():
    program = """
import sys, tempfile
sys.modules["triton"] = None
import numpy, numba, torch
def refuse(*args, **kwargs):
    raise PermissionError("read-only")
tempfile.TemporaryFile = refuse  # numba's test of each cache folder
import lista
from lista.kernels.cpu.teacher import teach_rows
assert type(teach_rows._cache).__name__ == "NullCache"
print(lista.solve([[3.0, 0.5]], numpy.eye(2), 1.0).codes.tolist())
"""
    assert python("-c", program, PATH="", CC="none", NUMBA_OPT="0").strip() == "[[2.0, 0.0]]"


def test_ctrl_c_stops_a_long_solve(request):
    # A shell's background jobs start with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    x, atoms = gaussian(20_000, 1200, 500)  # minutes of work
    lista.solve(x[:1], atoms, 0.001)
    timer, start = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]), time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        lista.solve(x, atoms, 0.001)
    assert time.monotonic() - start < 10
