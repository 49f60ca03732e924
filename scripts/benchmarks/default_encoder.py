"""The default encoder: its speed under autocast, and how long it trains."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import lista
from lista.kernels.layers import Layers
from lista.training.evaluation import code_error
from lista.training.train import DEFAULT_ARCH, DEFAULT_DEPTH
from scripts.benchmarks.encoders import SIZES, TIMED_ROWS, Bench
from scripts.benchmarks.older import in_checkout
from scripts.benchmarks.tables import Table, duration, figure, ratio
from scripts.benchmarks.timing import best, once
from scripts.benchmarks.workloads import (
    PATCH_ALPHA,
    Setting,
    Workload,
    gaussian,
    mnist,
    patch_workload,
    patches,
)

ROUNDS = 2  # in which the sides take turns
FEW_ROWS = 5000


def _in_bfloat16(coder: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def rough(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            return coder(x).float()

    return rough


@torch.no_grad()
def _against_peers(setting: Setting, bench: Bench) -> dict[str, str]:
    encoder, x = bench.trained(DEFAULT_ARCH, DEFAULT_DEPTH).result, bench.x[:TIMED_ROWS]
    error = bench.error(rough := _in_bfloat16(encoder))
    fista = functools.partial(bench.fista, steps=bench.fista_steps(error))
    coders: dict[str, Any] = {
        "ours": rough,
        "itself in float32": encoder,
        "plain torch FISTA at equal error": fista,
        "as many steps of FISTA under autocast": _in_bfloat16(fista),
        "the exact teacher": lambda rows: lista.solve(rows, bench.atoms, PATCH_ALPHA),
    }
    rounds = [[best(coder, x).seconds for coder in coders.values()] for _ in range(ROUNDS)]
    seconds = dict(zip(coders, map(min, *rounds), strict=True))
    if setting.older:
        call, names = "lista.solve(x, atoms, alpha)", {"atoms": bench.atoms, "alpha": PATCH_ALPHA}
        older = in_checkout(setting.older, call, call, "result.codes", x=x, **names)
        assert code_error(older.result, bench.optimal[:TIMED_ROWS]) < error / 100
        seconds["the older teacher"] = older.seconds
    ours = seconds.pop("ours")
    return {
        "A row": duration(ours / TIMED_ROWS),
        "Code error": figure(error),
        "The same in float32": figure(bench.error(encoder)),
        "FISTA's under autocast": figure(bench.error(_in_bfloat16(fista))),
    } | {f"Speed over {name}": ratio(theirs / ours) for name, theirs in seconds.items()}


def autocast(setting: Setting) -> Iterator[Table]:
    columns = [_against_peers(setting, Bench(setting, n_atoms)) for n_atoms in SIZES]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    yield Table("autocast", ["Under autocast", *(f"{size} atoms" for size in SIZES)], rows)


class _RoundedOperands(Layers):
    """The rounding of bfloat16 units, on any processor. Their sums are in float32."""

    def linear(self, value: Tensor, matrix: Tensor) -> Tensor:
        return value.bfloat16().float() @ matrix.bfloat16().float()


def _emulated(encoder: lista.Encoder, x: Tensor) -> Tensor:
    (scale_in, scale_out), layers = encoder.network.scales, _RoundedOperands(encoder.positive)
    return scale_out * encoder.network.unroll(layers, scale_in * x, encoder.derive())


def bfloat16_error(setting: Setting) -> Iterator[Table]:
    rows = []
    for n_atoms in SIZES:
        bench = Bench(setting, n_atoms)
        encoder = bench.trained(DEFAULT_ARCH, DEFAULT_DEPTH).result
        plain, rough = bench.error(encoder), bench.error(functools.partial(_emulated, encoder))
        rows.append([f"{n_atoms} atoms", figure(plain), figure(rough), f"{rough / plain - 1:+.1%}"])
    yield Table("bfloat16-error", ["Code error", "float32", "bfloat16, emulated", "Change"], rows)


def _training_sets(setting: Setting) -> Iterator[tuple[Any, Workload]]:
    """Rows to train on, and the problem with its test rows."""
    for n_atoms in SIZES:
        yield patches(setting, "train"), patch_workload(setting, n_atoms)
    x, atoms = (part.astype("float32") for part in gaussian(2 * FEW_ROWS, 128, 64))
    yield x[:FEW_ROWS], Workload("Gaussian, 128 atoms of 64", x[FEW_ROWS:], atoms, 0.05)
    if setting.mnist:
        digits = mnist(setting)
        train, test = (
            rows[:FEW_ROWS].reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196)
            for rows in (digits.train, digits.test)
        )
        atoms = lista.learn_dictionary(train, 256, 0.2, steps=25).numpy()
        yield train, Workload("MNIST, 256 atoms of 14×14", test, atoms, 0.2)


def training(setting: Setting) -> Iterator[Table]:
    rows = []
    for signals, work in _training_sets(setting):
        train, x, atoms = (torch.tensor(a, device=setting.device) for a in (signals, *work[1:3]))
        optimal = lista.solve(x.double(), atoms, work.alpha, tol=1e-8).codes
        lista.train_encoder(train[:512], atoms, work.alpha, steps=2)
        ours = once(lista.train_encoder, train, atoms, work.alpha)
        error = float(code_error(ours.result(x).detach(), optimal))
        rows.append([work.name, duration(ours.seconds), figure(error)])
        if setting.older:
            warm_up = "lista.train_encoder(train[:512], atoms, alpha, steps=2)"
            names = {"train": train, "x": x, "atoms": atoms, "alpha": work.alpha}
            call = "lista.train_encoder(train, atoms, alpha)"
            older = in_checkout(setting.older, warm_up, call, "result(x)", **names)
            error = float(code_error(older.result, optimal))
            rows[-1] += [
                duration(older.seconds),
                figure(error),
                ratio(older.seconds / ours.seconds),
            ]
    header = "Default training", "Time", "Code error", "Older: time", "Older: error", "Speed"
    yield Table("training", header[: len(rows[0])], rows)
