"""Convolutional codes beside SPORCO's `ConvBPDN`, and patches beside scikit-learn's."""

import importlib
import math
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy import fft
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

import lista
from scripts.benchmarks.tables import Table, duration, percent, ratio
from scripts.benchmarks.timing import best, once
from scripts.benchmarks.workloads import MissingData, Setting, photographs, unit

NEAR = 1e-4  # to our objective, which is all that our certificate promises
LOOSER = 0.1, 0.03, 0.01, 1e-3, 1e-4  # tolerances, to stop as early as SPORCO is stopped
FIRST_RHO = 40  # times alpha
TUNING_SIDE, STEPS, MOST_STEPS = 64, 10, 2000


class Case(NamedTuple):
    filters: str  # one of SPORCO's learned sets, or "random"
    side: int
    alpha: float
    high_pass: bool = True


CASES = [
    Case("G:8x8x64", 256, 0.05),
    Case("G:12x12x72", 128, 0.02),
    Case("G:8x8x32", 320, 0.2),
    Case("RGB:8x8x3x64", 96, 0.1),
    Case("G:12x12x36", 128, 0.1, high_pass=False),
    Case("random", 128, 0.1, high_pass=False),
]


def _sporco(module: str) -> Any:
    try:
        return importlib.import_module(f"sporco.{module}")
    except ImportError:
        raise MissingData('it needs SPORCO: pip install ".[benchmark]"') from None


def _posed(case: Case, file: Any) -> tuple[np.ndarray, np.ndarray]:
    """In float32 and SPORCO's order: an image (H, W, C), and filters (h, w, C, K)."""
    filters: np.ndarray
    if case.filters == "random":
        filters = unit(np.random.default_rng(1).normal(size=(24, 49))).T.reshape(7, 7, 24)
    else:
        filters = _sporco("util").convdicts()[case.filters]
    filters = filters.reshape(*filters.shape[:2], -1, filters.shape[-1])
    with file.open() as source, Image.open(source) as opened:
        pixels = np.atleast_3d(np.asarray(opened.convert("RGB" if filters.shape[2] == 3 else "L")))
    image = _middle(pixels, case.side) / 255
    image = _sporco("signal").tikhonov_filter(image, 5, 16)[1] if case.high_pass else image
    return image.astype(np.float32), filters.astype(np.float32)


def _middle(image: np.ndarray, side: int) -> np.ndarray:
    top, left = ((length - side) // 2 for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def objective(image: np.ndarray, filters: np.ndarray, codes: np.ndarray, alpha: float) -> float:
    """Of codes (H, W, K) by SPORCO's convention, in float64."""
    size, codes = image.shape[:2], codes.astype(float)
    spectra = (fft.rfft2(part.astype(float), size, (0, 1)) for part in (filters, codes))
    made = fft.irfft2(np.einsum("ijck,ijk->ijc", *spectra), size, (0, 1))
    return float(np.square(image - made).sum() / 2 + alpha * abs(codes).sum())


def _ours(image: np.ndarray, filters: np.ndarray, alpha: float, **options: Any) -> lista.Solution:
    operator = lista.Convolution(filters.transpose(3, 2, 0, 1))
    return lista.solve(image.transpose(2, 0, 1), operator, alpha, **options)


def _our_objective(image: np.ndarray, filters: np.ndarray, alpha: float, found: Any) -> float:
    codes = found.codes.numpy().reshape(-1, *image.shape[:2]).transpose(1, 2, 0)
    corners = [-((side - 1) // 2) for side in filters.shape[:2]]  # ours are centred
    assert found.converged.all()
    return objective(image, filters, np.roll(codes, corners, (0, 1)), alpha)


def _admm(
    image: np.ndarray,
    filters: np.ndarray,
    alpha: float,
    rho: float | None,
    goal: float,
    most: float,
) -> tuple[float, float]:
    """The steps and seconds to an objective, without the checks; infinite after `most`."""
    method, grey = _sporco("admm.cbpdn").ConvBPDN, image.shape[2] == 1
    options = {"MaxMainIter": STEPS, "RelStopTol": 0, "FastSolve": True, "HighMemSolve": True}
    fixed = {} if rho is None else {"rho": rho, "AutoRho": {"Enabled": False}}
    arrays = (filters[:, :, 0], image[..., 0]) if grey else (filters, image)
    seconds, solver = once(method, *arrays, alpha, method.Options(options | fixed), dimK=0)
    for step in range(STEPS, int(min(most, MOST_STEPS)) + 1, STEPS):
        more, codes = once(solver.solve)
        seconds += more
        if objective(image, filters, codes.reshape(*image.shape[:2], -1), alpha) <= goal:
            return step, seconds
    return math.inf, math.inf


def _best_rho(image: np.ndarray, filters: np.ndarray, alpha: float) -> float | None:
    """To a factor of two; None if SPORCO's adaptive one is sooner."""
    posed = image, filters, alpha
    goal, rho = _our_objective(*posed, _ours(*posed)) * (1 + NEAR), FIRST_RHO * alpha
    fewest = _admm(*posed, rho, goal, math.inf)[0]
    for factor in 0.5, 2:
        while (steps := _admm(*posed, rho * factor, goal, fewest - 1)[0]) < fewest:
            rho, fewest = rho * factor, steps
        if rho != FIRST_RHO * alpha:
            break
    # An adaptive step costs about a third more.
    return None if _admm(*posed, None, goal, fewest / 1.3)[0] < fewest else rho


def convolution(setting: Setting) -> Iterator[Table]:
    _sporco("fft").pyfftw_threads, rows, ratios = torch.get_num_threads(), [], []
    files = photographs(setting, "val")
    for number, case in enumerate(CASES):
        image, filters = _posed(case, files[7 * number % len(files)])
        posed = image, filters, case.alpha
        # A raw image's best rho depends on its brightness and edges, so no crop stands for it.
        rho = _best_rho(_middle(image, TUNING_SIDE) if case.high_pass else image, *posed[1:])
        ours = best(_ours, *posed)
        goal = _our_objective(*posed, ours.result) * (1 + NEAR)
        _admm(*posed, rho, math.inf, STEPS)  # FFTW plans, untimed
        steps, seconds = min(_admm(*posed, rho, goal, math.inf) for _ in range(2))
        tol = next(t for t in LOOSER if _our_objective(*posed, _ours(*posed, tol=t)) <= goal)
        times = ours.seconds, best(_ours, *posed, tol=tol).seconds
        ratios.append([seconds / time for time in times])
        height, width, channels, count = filters.shape
        kind = ", colour" * (channels > 1) + ", raw" * (not case.high_pass)
        names = (
            f"{case.side}×{case.side}{kind}",
            f"{count} {'random' if case.filters == 'random' else 'learned'}, {height}×{width}",
        )
        share = percent(ours.result.codes.count_nonzero() / image.size, 0)
        theirs = (
            f"{duration(seconds)} ({steps} steps, ρ {'adaptive' if rho is None else f'= {rho:g}'})"
        )
        cells = (f"{duration(time)} ({ratio(seconds / time)})" for time in times)
        rows.append([*names, case.alpha, share, theirs, *cells])
    means = (ratio(statistics.geometric_mean(column)) for column in zip(*ratios, strict=True))
    rows.append(["Geometric mean", *[""] * 4, *means])
    header = ["Image", "Filters", "α", "Atoms for 100 values", "SPORCO"]
    header += "lista, certified", "lista, stopped there too"
    yield Table("convolution", header, rows)


def patch_helpers(setting: Setting) -> Iterator[Table]:
    rows = []
    for shape, size in ((64, 64), 8), ((512, 512), 8), ((3, 321, 481), 7):
        image = np.random.default_rng(0).random(shape, np.float32)
        last = np.ascontiguousarray(np.moveaxis(image, 0, -1)) if len(shape) == 3 else image
        cut, their_cut = (
            best(lista.to_patches, image, size),
            best(extract_patches_2d, last, (size, size)),
        )
        joined = best(lista.from_patches, cut.result, shape, size)
        their_joined = best(reconstruct_from_patches_2d, their_cut.result, last.shape)
        assert np.allclose(joined.result, image) and np.allclose(their_joined.result, last)
        pairs = (cut, their_cut), (joined, their_joined)
        cells = [f"{duration(a.seconds)} ({ratio(b.seconds / a.seconds)})" for a, b in pairs]
        rows.append(["×".join(map(str, shape)), f"{size}×{size}", *cells])
    yield Table("patch_helpers", ["Image", "Patches", "`to_patches`", "`from_patches`"], rows)
