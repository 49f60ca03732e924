"""SRC on clean images: the paper's feature table, baselines, speed and enrolling."""

import copy
import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import lista
from scripts.benchmarks import peers
from scripts.benchmarks.tables import Table, duration, percent, ratio
from scripts.benchmarks.timing import best, once
from scripts.benchmarks.workloads import (
    FACE_SIZE,
    Halves,
    Setting,
    face_halves,
    mnist,
    projected,
    unit,
)

SEEDS = range(5)
UNCALIBRATED: dict[str, Any] = {"false_reject_rate": None}  # the labels are the same, sooner
PAPER = {
    "downsample": {30: 74.57, 56: 86.16, 120: 92.13, 504: 97.10},
    "eigenfaces": {30: 86.50, 56: 91.63, 120: 93.95, 504: 96.77},
    "random": {30: 82.60, 56: 91.47, 120: 95.53, 504: 98.09},
    "laplacianfaces": {30: 87.49, 56: 91.72, 120: 93.95, 504: 96.52},
    "fisherfaces": {30: 86.91},
}
LEARNED = [
    (kind, size) for kind in ("eigenfaces", "random", "laplacianfaces") for size in (120, 504)
]
COLUMNS = (
    *("Exact", "Learned", "Its network", "LISTA", "LFISTA", "Untrained ADMM"),
    *("CRC", "Nearest neighbour", "Linear SVM"),
)


def fit(data: Halves, setting: Setting, coder: str, **options: Any) -> lista.SRC:
    return lista.SRC(coder, device=str(setting.device), **options).fit(
        data.train, data.train_labels
    )


def _baselines(data: Halves) -> list[float]:
    crc = peers.crc(data.test, data.train, data.train_labels)
    others = KNeighborsClassifier(1), SVC(kernel="linear", C=1000)
    with warnings.catch_warnings(action="ignore"):
        scores = [model.fit(*data[:2]).score(*data[2:]) for model in others]
    return [float((crc == data.test_labels).mean()), *scores]


def _coders(data: Halves, setting: Setting, **options: Any) -> list[float]:
    """The COLUMNS that are SRC."""
    kinds: list[dict[str, Any]] = [{}, {"arch": "lista"}, {"arch": "lfista"}, {"steps": 0}]
    models = [fit(data, setting, "learned", **kind, **options) for kind in kinds]
    alone = [model.with_network_alone() for model in models]
    return [m.score(*data[2:]) for m in (models[0].with_exact_coder(), models[0], *alone)]


def features(setting: Setting) -> Iterator[Table]:
    """The paper's table: on plain pixels as there, and with contrast left to cross-validation."""
    for name, contrast in ("src-features", False), ("src-contrast", None):
        found = defaultdict(list)
        for seed in SEEDS:
            data = face_halves(setting, seed)
            for kind, size in ((name, size) for name in PAPER for size in PAPER[name]):
                options = _on_features(kind, size, seed) | {"contrast": contrast}
                found[kind, size].append(fit(data, setting, "exact", **options).score(*data[2:]))
        rows = [
            [kind, *(f"{percent(np.mean(found[kind, n]))} ({cells[n]:.2f})" for n in cells)]
            + [""] * (4 - len(cells))
            for kind, cells in PAPER.items()
        ]
        yield Table(name, ["Exact SRC (paper)", "30", "56", "120", "504"], rows)


def _on_features(kind: str, size: int, seed: int) -> dict[str, Any]:
    options = {"features": kind, "n_components": size, "image_shape": FACE_SIZE, "contrast": False}
    return options | UNCALIBRATED | {"random_state": seed}


def coders(setting: Setting) -> Iterator[Table]:
    found = defaultdict(list)
    for seed, (kind, size) in itertools.product(SEEDS, LEARNED):
        data = face_halves(setting, seed)
        scores = _coders(data, setting, **_on_features(kind, size, seed))
        found[kind, size].append(scores + _baselines(projected(data, kind, size, seed)))
    rows = [[f"{k}, {n}", *map(percent, np.mean(found[k, n], 0))] for k, n in LEARNED]
    yield Table("src-coders", ["Features", *COLUMNS], rows)


def speed(setting: Setting) -> Iterator[Table]:
    data = projected(face_halves(setting, 0), "random", 504, 0)
    fit(data, setting, "learned", steps=1).predict(data.test)  # compiles the kernels
    fits = {coder: once(fit, data, setting, coder) for coder in ("learned", "exact")}
    for arch in "lista", "lfista":
        fits[f'arch="{arch}"'] = once(fit, data, setting, "learned", arch=arch)
    # SPAMS gets the very lasso that the classifier chose.
    chosen = fits["exact"].result
    prepare = copy.deepcopy(chosen.recognizers_[0].preprocessing).cpu()
    atoms = prepare(torch.from_numpy(data.train)).double().numpy()
    gram, names = np.asfortranarray(atoms @ atoms.T), np.unique(data.train_labels)

    def on_spams(rows: np.ndarray) -> np.ndarray:
        x = prepare(torch.from_numpy(rows)).double().numpy()
        codes = peers.spams("lasso", x, Q=gram, q=(x @ atoms.T).T, lambda1=chosen.alpha_)
        return names[
            peers.class_residuals(x, atoms, data.train_labels, peers.dense(codes)).argmin(1)
        ]

    coders = {
        f"`{name}`": (run.result.predict, f"{run.seconds:.1f} s") for name, run in fits.items()
    }
    coders |= {"SRC on SPAMS": (on_spams, "")}
    batches = {name: best(predict, data.test) for name, (predict, _) in coders.items()}
    rows = []
    for name, (predict, fitting) in coders.items():
        seconds, labels = batches[name]
        alone = np.median([once(predict, row).seconds for row in data.test[:100, None]])
        times = duration(seconds / len(labels)), ratio(batches["SRC on SPAMS"].seconds / seconds)
        rows.append(
            [name, percent((labels == data.test_labels).mean()), *times, duration(alone), fitting]
        )
    header = "Coder", "Accuracy", "A query in a batch", "Over SPAMS", "A single query", "`fit`"
    yield Table("src-speed", header, rows)


def updates(setting: Setting) -> Iterator[Table]:
    data, rows = face_halves(setting, 0), []
    person = data.train_labels[0]
    photographs = data.train[data.train_labels == person]
    for coder, kind in itertools.product(("exact", "learned"), (None, "laplacianfaces")):
        fitted = once(fit, data, setting, coder, features=kind, image_shape=FACE_SIZE)
        model = fitted.result
        times = [
            (once(model.remove, person), once(model.enroll, photographs, person)) for _ in "123"
        ]
        seconds = [fitted.seconds, *np.median([[run.seconds for run in pair] for pair in times], 0)]
        seconds.append(once(model.recognize, data.test[:1]).seconds)
        seconds += [
            best(call, data.test).seconds / len(data.test)
            for call in (model.predict, model.recognize)
        ]
        rows.append([f"`{coder}`, {kind or 'pixels'}", *map(duration, seconds)])
    header = "Coder, features", "`fit`", "`remove`", "`enroll`", "The next query"
    yield Table("src-updates", [*header, "`predict`, a query", "`recognize`, a query"], rows)


def digits(setting: Setting) -> Iterator[Table]:
    data, found = mnist(setting), []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        train, test = generator.permutation(len(data.train))[:5000], slice(seed, None, len(SEEDS))
        part = unit(data.train[train]), data.train_labels[train], unit(data.test[test])
        split = Halves(*part, data.test_labels[test])
        found.append(
            _coders(split, setting, contrast=False, random_state=seed, **UNCALIBRATED)
            + _baselines(split)
        )
    yield Table("src-mnist", COLUMNS, [[percent(mean) for mean in np.mean(found, 0)]])
