"""`lista.solve` beside SPAMS, scikit-learn and plain FISTA, each at a checked gap."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import lista
from lista._core.timing import Timed
from scripts.benchmarks import peers
from scripts.benchmarks.peers import spams, textbook_gap
from scripts.benchmarks.tables import Table, duration, figure, ratio
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import Setting, Workload, gaussian, lasso_workloads

TOL, TIGHT_TOL, FISTA_SECONDS = 1e-4, 1e-8, 4.0
SHAPES = [  # features, atoms, rows
    *[(3, 2, 1_000_000), (16, 64, 1_000_000), (32, 32, 100), (256, 1024, 1), (64, 16_000, 200)],
    *[(1000, 2000, 200), (8064, 2, 5000), (8064, 719, 200)],
]


def cold_solve(x: Any, atoms: Any, *args: Any, **options: Any) -> Any:
    lista.clear_cache()
    return lista.solve(x, atoms, *args, **options).codes


def _worst_gap(work: Workload, codes: Any) -> float:
    return float(textbook_gap(work.x, work.atoms, codes, work.alpha).max())


def _ours(work: Workload, dtype: torch.dtype, tol: float, device: torch.device) -> float:
    x, atoms = (torch.tensor(part, dtype=dtype, device=device) for part in (work.x, work.atoms))
    seconds, codes = best(cold_solve, x, atoms, work.alpha, tol=tol)
    if not (gap := _worst_gap(work, codes)) <= tol:
        raise RuntimeError(f"{work.name}: the teacher left a gap of {gap:.2g} in {dtype}")
    return seconds


def _peer(work: Workload, coders: list[tuple[type, Callable[..., Any]]]) -> tuple[float, float]:
    """Seconds and worst gap of the quickest that reaches TOL, or else of the closest."""
    found = []
    for dtype, coder in coders:
        seconds, codes = best(coder, work.x.astype(dtype), work.atoms.astype(dtype))
        found.append((seconds, _worst_gap(work, codes)))
    return _better(*found)


def _better(*results: tuple[float, float]) -> tuple[float, float]:
    return min(results, key=lambda pair: (max(pair[1], TOL), pair[0]))


def _spams(work: Workload, *dtypes: type) -> tuple[float, float]:
    def coder(x: np.ndarray, atoms: np.ndarray) -> Any:
        return spams("lasso", x, atoms, lambda1=work.alpha)

    return _peer(work, [(dtype, coder) for dtype in dtypes])


def _scikit_learn(work: Workload) -> tuple[float, float]:
    coders: list[Any] = [
        (np.float64, lambda x, atoms, a=name: peers.scikit_learn(x, atoms, work.alpha, a))
        for name in ("lasso_lars", "lasso_cd")[: 1 + (len(work.atoms) < 1000)]
    ]
    return _peer(work, coders)


def _fista(work: Workload, device: torch.device) -> tuple[float, float]:
    """The time of just the steps that it needs; the checks are free."""
    x, atoms = (torch.tensor(part, device=device) for part in (work.x, work.atoms))
    fista, spent, began = peers.PlainFista(atoms, work.alpha), 0.0, time.perf_counter()
    for steps, codes in enumerate(fista.iterates(x), 1):
        if steps % (10 if steps < 200 else 100) == 0:
            on_host = codes.cpu()
            spent += time.perf_counter() - began
            if (gap := _worst_gap(work, on_host)) <= TOL or spent > FISTA_SECONDS:
                break
            began = time.perf_counter()
    return best(fista, x, steps).seconds if gap <= TOL else spent, gap


def _rate(work: Workload, seconds: float, gap: float = 0.0) -> str:
    return figure(len(work.x) / seconds) + (f" (gap {gap:.1g})" if gap > TOL else "")


def workloads(setting: Setting) -> Iterator[Table]:
    speeds, gains, ratios = [], [], []
    for work in lasso_workloads(setting):
        cases = (torch.float32, TOL), (torch.float64, TOL), (torch.float64, TIGHT_TOL)
        ours = [_ours(work, dtype, tol, setting.device) for dtype, tol in cases]
        double = _spams(work, np.float64)
        loose = _better(double, _spams(work, np.float32))
        few = work._replace(x=work.x[: len(work.x) // (10 if len(work.x) > 5000 else 25)])
        some = work._replace(x=work.x[:1024]) if setting.device.type == "cpu" else work
        others = "", ""
        if not setting.quick:
            others = _rate(few, *_scikit_learn(few)), _rate(some, *_fista(some, setting.device))
        speeds.append([work.name, _rate(work, ours[0]), _rate(work, *loose), *others])
        ratios.append([loose[0] / ours[0], loose[0] / ours[1], double[0] / ours[2]])
        gains.append([work.name, *map(ratio, ratios[-1]), f"{double[1]:.1g}"])
    means = (ratio(statistics.geometric_mean(column)) for column in zip(*ratios, strict=True))
    yield Table("teacher", ["Rows a second", "lista", "SPAMS", "scikit-learn", "FISTA"], speeds)
    header = "Speed over SPAMS", "float32", "float64", "float64 at 1e-8", "SPAMS's gap in float64"
    yield Table("teacher-ratios", header, [*gains, ["Geometric mean", *means, ""]])


def single_rows(setting: Setting) -> Iterator[Table]:
    def one_by_one(coder: Callable[[np.ndarray], Any], x: np.ndarray) -> float:
        return best(lambda: [coder(row) for row in x[:, None]]).seconds / len(x)

    def measure(work: Workload) -> list[str]:
        x, atoms = work.x[:200].astype(np.float64), work.atoms.astype(np.float64)
        gram = np.asfortranarray(atoms @ atoms.T)
        ours = one_by_one(lambda row: lista.solve(row, atoms, work.alpha), x)
        dictionary = lista.Dictionary(atoms)
        held = one_by_one(lambda row: lista.solve(row, dictionary, work.alpha), x)
        plain = one_by_one(lambda row: spams("lasso", row, atoms, lambda1=work.alpha), x)
        ready = one_by_one(
            lambda row: spams("lasso", row, Q=gram, q=(row @ atoms.T).T, lambda1=work.alpha), x
        )
        pairs = (ours, plain), (held, ready)
        return [
            work.name,
            *(c for a, b in pairs for c in (duration(a), f"{duration(b)}, {ratio(b / a)}")),
        ]

    header = "One row a call", "lista", "SPAMS", "With a `Dictionary`", "SPAMS with its Gram matrix"
    yield Table("single-rows", header, [measure(work) for work in lasso_workloads(setting)])


def shapes(setting: Setting) -> Iterator[Table]:
    rows = []
    for n_features, n_atoms, n_rows in SHAPES:
        n_rows = min(n_rows, 100_000) if setting.quick else n_rows
        x, atoms = (part.astype(np.float32) for part in gaussian(n_rows, n_atoms, n_features, 7))
        work = Workload("", x, atoms, 0.3 * float(abs(x[:100] @ atoms.T).max(1).mean()))
        ours = _ours(work, torch.float32, TOL, setting.device)
        peer, _ = _spams(work, np.float32, np.float64)
        sizes = (f"{size:,}" for size in (n_features, n_atoms, n_rows))
        again = best(lista.solve, x, atoms, work.alpha, device=setting.device).seconds
        cells = (f"{duration(seconds)}, {ratio(peer / seconds)}" for seconds in (ours, again))
        rows.append([*sizes, duration(peer), *cells])
    header = "Features", "Atoms", "Rows", "SPAMS", "lista, first call", "lista, set-up kept"
    yield Table("shapes", header, rows)


def _option_cases(work: Workload) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """A name, our options, and the same problem as a SPAMS call."""
    x, atoms, alpha, generator = work.x, work.atoms, work.alpha, np.random.default_rng(0)
    epsilon = 0.3 if alpha > 0.01 else 0.05
    epsilon *= float(np.linalg.norm(x[0]))
    weights, seen = generator.uniform(0.5, 2, len(atoms)), int(0.7 * x.shape[1])
    mask = generator.permuted(np.tile(np.arange(x.shape[1]) < seen, (len(x), 1)), axis=1)
    by_row = np.tile(weights, (len(x), 1))

    def call(function: str, *more: np.ndarray, **options: Any) -> Callable[[], Any]:
        return lambda: spams(function, x, atoms, *more, **{"lambda1": alpha} | options)

    yield "`epsilon`", {"epsilon": epsilon}, call("lasso", lambda1=epsilon**2, mode=1)
    yield "`epsilon=0`", {"epsilon": 0}, call("lasso", lambda1=0.0, mode=1)
    yield "`positive`", {"positive": True}, call("lasso", pos=True)
    yield "`weights`", {"weights": weights}, call("lassoWeighted", by_row)
    yield "`l2`", {"l2": alpha / 5}, call("lasso", lambda2=alpha / 5)
    # SPAMS scales its penalty by the share of entries that are observed.
    yield "`mask`", {"mask": mask}, call("lassoMask", mask, lambda1=alpha * x.shape[1] / seen)
    yield "`init` from 1.05 α", {"init": lista.solve(x, atoms, 1.05 * alpha).codes}, call("lasso")


def _same_problem(work: Workload, options: dict[str, Any], *results: Timed) -> bool:
    """Whether the peer's codes are as good as ours, by the gap or by the l1 norm."""
    ours, theirs = (peers.dense(timed.result) for timed in results)
    if "epsilon" in options:
        return bool(np.allclose(abs(ours).sum(1), abs(theirs).sum(1), rtol=1e-3))
    lasso = {name: value for name, value in options.items() if name != "init"}
    return bool(textbook_gap(work.x, work.atoms, theirs, work.alpha, **lasso).max() <= TOL)


def options(setting: Setting) -> Iterator[Table]:
    columns: dict[str, list[str]] = {}
    chosen = lasso_workloads(setting)[1:4]
    for work in chosen:
        rows = work.x[: 400_000 // len(work.atoms)]
        work = work._replace(x=rows.astype(np.float64), atoms=work.atoms.astype(np.float64))
        for name, case, peer in _option_cases(work):
            alpha = None if "epsilon" in case else work.alpha
            ours = best(cold_solve, work.x, work.atoms, alpha, device=setting.device, **case)
            theirs = best(peer)
            note = "" if _same_problem(work, case, ours, theirs) else " †"
            columns.setdefault(name, []).append(ratio(theirs.seconds / ours.seconds) + note)
    header = "Speed over SPAMS", *(work.name for work in chosen)
    yield Table("options", header, [[name, *cells] for name, cells in columns.items()])
    if setting.quick:
        return

    rows_by_method = []
    for work in lasso_workloads(setting)[:3]:
        work = work._replace(x=work.x[:256])
        times = (
            best(cold_solve, *work[1:], method=method, device=setting.device).seconds
            for method in ("cd", "admm", "fista", "ista")
        )
        rows_by_method.append([work.name, *map(duration, times)])
    yield Table("methods", ["256 rows", "`cd`", "`admm`", "`fista`", "`ista`"], rows_by_method)
