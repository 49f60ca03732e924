"""Learned encoders on patches: the paper's table, every architecture, and error against time."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

import lista
from lista._core.timing import Timed
from lista.encoders import ARCHITECTURES
from lista.training.evaluation import code_error
from scripts.benchmarks.peers import PlainFista
from scripts.benchmarks.tables import Table, duration, figure, ratio
from scripts.benchmarks.timing import best, once
from scripts.benchmarks.workloads import PATCH_ALPHA, Setting, patch_workload, patches

SIZES, TIMED_ROWS = (100, 400), 4096
PAPER = {0: (3.29, 4.82), 1: (1.50, 2.45), 3: (0.98, 2.12), 7: (0.52, 1.62)}
NETWORKS = {
    "lista": (0, 1, 3, 7),
    "admm": (1, 3, 7, 15),
    "lcod": (5,),
    **dict.fromkeys(("lfista", "lista_low_rank", "lista_pruned"), (7,)),
    **dict.fromkeys(("lista_cp", "step_lista", "alista"), (7,)),
}
OURS, FISTA, COD, ADMM = "admm", "plain torch FISTA", "truncated CoD", "untrained ADMM"


class Point(NamedTuple):
    depth: int
    error: float
    seconds: float  # a row


class Bench:
    """Held-out patches and their exact codes, for one dictionary."""

    def __init__(self, setting: Setting, n_atoms: int) -> None:
        work, self.device = patch_workload(setting, n_atoms), setting.device
        self.train, self.x, self.atoms = (
            torch.tensor(part, device=self.device)
            for part in (patches(setting, "train"), work.x, work.atoms)
        )
        self.optimal = lista.solve(self.x.double(), self.atoms, PATCH_ALPHA, tol=1e-8).codes
        self.fista = PlainFista(self.atoms, PATCH_ALPHA)
        self.trained = functools.cache(self._trained)

    def _trained(self, arch: str, depth: int, steps: int | None = None) -> Timed:
        options: Any = {"arch": arch, "depth": depth, "steps": steps}
        # Without training, held-out rows still choose the architecture's best start.
        rows = self.train[: 5120 if steps == 0 else None]
        return once(lista.train_encoder, rows, self.atoms, PATCH_ALPHA, **options)

    @torch.no_grad()
    def error(self, coder: Callable[[Tensor], Tensor]) -> float:
        return float(code_error(coder(self.x), self.optimal))

    @torch.no_grad()
    def point(self, depth: int, coder: Callable[[Tensor], Tensor]) -> Point:
        return Point(
            depth, self.error(coder), best(coder, self.x[:TIMED_ROWS]).seconds / TIMED_ROWS
        )

    def cod(self, steps: int) -> lista.Encoder:
        return ARCHITECTURES["lcod"](self.atoms, PATCH_ALPHA, steps).to(self.device).eval()

    def fista_steps(self, error: float) -> int:
        errors = (code_error(codes, self.optimal) for codes in self.fista.iterates(self.x))
        return next(steps for steps, found in enumerate(errors, 1) if found <= error)

    def cod_steps(self, error: float) -> int:
        return next(steps for steps in range(1, 10_000) if self.error(self.cod(steps)) <= error)

    def curves(self) -> dict[str, list[Point]]:
        def ladder(first: int, coder_at: Callable[[int], Any]) -> list[Point]:
            points = [self.point(first, coder_at(first))]
            while points[-1].error > lowest:
                depth = math.ceil(1.5 * points[-1].depth)
                points.append(self.point(depth, coder_at(depth)))
            return points

        found = {
            arch: [self.point(depth, self.trained(arch, depth).result) for depth in depths]
            for arch, depths in NETWORKS.items()
        }
        lowest = found[OURS][-1].error
        found[ADMM] = ladder(1, lambda depth: self.trained(OURS, depth, 0).result)
        found[COD] = ladder(8, self.cod)
        found[FISTA] = ladder(4, lambda steps: functools.partial(self.fista, steps=steps))
        return found


def _seconds_at(curve: list[Point], error: float) -> float:
    """Along straight lines between the points, on logarithmic axes."""
    errors, seconds = np.log([(point.error, point.seconds) for point in curve]).T
    return float(np.exp(np.interp(-np.log(error), -np.minimum.accumulate(errors), seconds)))


def _plot(curves: list[dict[str, list[Point]]], exact: list[float]) -> Figure:
    plot = Figure(figsize=(11, 4.6), layout="constrained")
    for axes, n_atoms, lines, teacher in zip(
        plot.subplots(1, 2), SIZES, curves, exact, strict=True
    ):
        for (name, points), marker in zip(lines.items(), "oosDv^<>P...", strict=True):
            style: Any = {"marker": marker, "linestyle": "-" if len(points) > 1 else "none"}
            if name not in NETWORKS:
                style["color"] = "0.35"
                style["linestyle"] = {ADMM: "--", COD: "-.", FISTA: ":"}[name]
            label = f"{name} (default)" if name == OURS else name
            axes.loglog(
                *np.array([(1e6 * p.seconds, p.error) for p in points]).T, label=label, **style
            )
        axes.axvline(1e6 * teacher, color="black", label="teacher (exact)")
        axes.set(xlabel="µs a row", ylabel="code error", title=f"{n_atoms} atoms")
        axes.grid(alpha=0.25)
    plot.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return plot


def encoders(setting: Setting) -> Iterator[Table | tuple[str, Figure]]:
    benches = [Bench(setting, n_atoms) for n_atoms in SIZES]
    curves = [bench.curves() for bench in benches]

    def errors(arch: str, depth: int) -> list[float]:
        return [lines[arch][NETWORKS[arch].index(depth)].error for lines in curves]

    def beside(name: str, ours: list[Any], paper: tuple[Any, ...]) -> list[Any]:
        return [name, *(cell for pair in zip(ours, paper, strict=True) for cell in pair)]

    rows = [
        beside(f"LISTA depth {depth}", [figure(e) for e in errors("lista", depth)], PAPER[depth])
        for depth in PAPER
    ]
    matched = [b.fista_steps(e) for b, e in zip(benches, errors("lista", 1), strict=True)]
    rows.append(beside("FISTA iterations that match depth 1", matched, (18, 35)))
    matched = [b.cod_steps(e) for b, e in zip(benches, errors("lcod", 5), strict=True)]
    rows.append(beside("CoD steps that match 5 of LCoD", matched, ("about 100",) * 2))
    yield Table("paper", ["Code error", "100 atoms", "Paper", "400 atoms", "Paper"], rows)

    rows = []
    for arch, depths in NETWORKS.items():
        for place, depth in enumerate(depths):
            rows.append([f"`{arch}`", depth])
            for bench, lines in zip(benches, curves, strict=True):
                point, training = lines[arch][place], bench.trained(arch, depth).seconds
                rows[-1] += [figure(point.error), duration(point.seconds), f"{training:.0f} s"]
    columns = (f"{what}, {size}" for size in SIZES for what in ("Error", "A row", "Training"))
    yield Table("architectures", ["`arch`", "Depth", *columns], rows)

    exact = [
        best(lista.solve, b.x[:TIMED_ROWS], b.atoms, PATCH_ALPHA).seconds / TIMED_ROWS
        for b in benches
    ]
    rows, at_seven = [], [lines[OURS][NETWORKS[OURS].index(7)] for lines in curves]
    gains = (e / point.error for e, point in zip(errors("lista", 7), at_seven, strict=True))
    rows.append(["Error, as a share of LISTA's", *(f"1/{gain:.1f}" for gain in gains)])
    for name in FISTA, COD, ADMM:
        pairs = zip(curves, at_seven, strict=True)
        gains = (_seconds_at(lines[name], ours.error) / ours.seconds for lines, ours in pairs)
        rows.append([f"Speed over {name} at equal error", *map(ratio, gains)])
    gains = (seconds / ours.seconds for seconds, ours in zip(exact, at_seven, strict=True))
    rows.append(["Speed over the exact teacher", *map(ratio, gains)])
    yield Table("equal-error", ["The default encoder, depth 7", "100 atoms", "400 atoms"], rows)
    yield "error-against-time", _plot(curves, exact)
