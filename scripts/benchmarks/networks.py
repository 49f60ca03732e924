"""SRC's networks beside its exact coder: each architecture on faces, and other kinds of gallery."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn import datasets

import lista
from lista.encoders import ARCHITECTURES
from lista.training.splits import hold_out
from scripts.benchmarks.recognition import SEEDS, fit
from scripts.benchmarks.tables import Table, percent, ratio
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import Halves, Setting, face_halves, projected, spectra, subspaces

ON_EVERY_SPLIT = "lista", "lfista", "tied_admm"


@torch.no_grad()
def _beside_exact(classifier: lista.SRC, data: Halves, device: torch.device) -> list[float]:
    encoder, x = classifier.encoder_, torch.tensor(data.test, device=device)
    atoms = encoder.dictionary.to(device)
    ours = best(encoder, x)
    exact = best(lambda: lista.solve(encoder.preprocessing(x), atoms, encoder.alpha).codes)
    models = classifier.with_exact_coder(), classifier.with_network_alone(), classifier
    return [
        *(model.score(*data[2:]) for model in models),
        classifier.answered_by_teacher(data.test).mean(),
        float((ours.result - exact.result).square().sum() / exact.result.square().sum()),
        float(ours.result.count_nonzero() / exact.result.count_nonzero()),
        exact.seconds / ours.seconds,
    ]


def architectures(setting: Setting) -> Iterator[Table]:
    found: dict[str, list[list[float]]] = {arch: [] for arch in (*ON_EVERY_SPLIT, *ARCHITECTURES)}
    for seed in SEEDS:
        data, alpha = projected(face_halves(setting, seed), "random", 504, seed), None
        for arch in ON_EVERY_SPLIT if seed else found:
            classifier = fit(data, setting, "learned", arch=arch, alpha=alpha, random_state=seed)
            alpha = None if classifier.whitening_ else classifier.alpha_  # saves choosing it again
            found[arch].append(_beside_exact(classifier, data, setting.device))
    rows = []
    for arch, splits in found.items():
        *accuracies, share, error, nonzeros, speed = np.mean(splits, 0)
        codes = f"{error:.3f}", f"{nonzeros:.2f}×", ratio(speed)
        rows.append(
            [f"`{arch}`", len(splits), *map(percent, accuracies), percent(share, 1), *codes]
        )
    header = "`arch`", "Splits", "Exact", "Network alone", "Learned", "To the teacher, %"
    yield Table("src-networks", [*header, "Relative code error", "Non-zeros", "Speed"], rows)


def other_galleries(setting: Setting, seed: int) -> Iterator[tuple[str, Halves]]:
    def halves(x: np.ndarray, y: np.ndarray, each: int | None = None) -> Halves:
        test = hold_out(y, 0.5, seed)
        if each is not None:
            order = np.random.default_rng(seed).permutation(len(y))
            test[:] = True
            for label in np.unique(y):
                test[order[y[order] == label][:each]] = False
        return Halves(x[~test], y[~test], x[test], y[test])

    yield "Simulated spectra on one baseline", halves(*spectra(150, seed))
    yield "Simulated subspaces, 300 classes", halves(*subspaces(300, seed))
    bundled: dict[str, Any] = {
        "Iris": datasets.load_iris,
        "Wine": datasets.load_wine,
        "Breast cancer": datasets.load_breast_cancer,
        "Digits": datasets.load_digits,
    }
    for name, load in bundled.items():
        yield name, halves(*load(return_X_y=True))
    digits = datasets.load_digits()
    yield "Digits, one a class", halves(digits.data, digits.target, 1)
    if setting.yale is not None:
        faces = projected(face_halves(setting, seed), "downsample", 504, seed)
        for each in 2, 4:
            yield f"Yale B, {each} a person", halves(*faces[:2], each)
        yield "Yale B, 30 Eigenfaces", projected(face_halves(setting, seed), "eigenfaces", 30, seed)


def galleries(setting: Setting) -> Iterator[Table]:
    rows = []
    for name, data in other_galleries(setting, 0):
        exact = fit(data, setting, "exact").score(*data[2:])
        rows.append([name, "{:,} × {:,}".format(*data.train.shape), percent(exact)])
        for arch in None, "lista":
            learned = fit(data, setting, "learned", arch=arch)
            held, alone = (m.score(*data[2:]) for m in (learned, learned.with_network_alone()))
            share = learned.answered_by_teacher(data.test).mean()
            rows[-1] += [f"{percent(held)} ({percent(alone)})", percent(share, 0)]
    columns = (cell for name in ("Learned", "LISTA") for cell in (name, "To the teacher, %"))
    yield Table("src-galleries", ["Gallery", "Samples × features", "Exact", *columns], rows)
