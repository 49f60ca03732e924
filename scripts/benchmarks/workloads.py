"""The problems that are measured, from the user's data where it is given."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import lista
from lista._core.errors import InputError
from lista.data import bundled
from lista.data.dataset import Dataset, Reading
from lista.data.folders import find_images
from lista.data.images import ImageFile
from lista.data.patches import random_patches
from lista.data.yale import read_faces
from lista.estimators.src.features import fit_features
from lista.training.splits import hold_out

PATCH_ALPHA, FACE_ALPHA, FACE_SIZE = 0.5, 0.001, (96, 84)


class MissingData(InputError):
    """A section needs a data set that was not given."""


class Setting(NamedTuple):
    berkeley: Path | None
    yale: Path | None
    mnist: Path | None
    device: torch.device
    quick: bool = False  # leave out the slowest peers and cases
    jasper: Path | None = None
    bsd68: Path | None = None
    older: Path | None = None  # a checkout of the library

    def need(self, name: str) -> Path:
        if (path := getattr(self, name)) is None:
            raise MissingData(f"it needs {name}=PATH")
        return path


class Workload(NamedTuple):
    name: str
    x: np.ndarray
    atoms: np.ndarray
    alpha: float


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def gaussian(
    n_rows: int = 40, n_atoms: int = 50, n_features: int = 20, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Unit signals and unit atoms."""
    generator = np.random.default_rng(seed)
    atoms = generator.standard_normal((n_atoms, n_features))
    return unit(generator.standard_normal((n_rows, n_features))), unit(atoms)


def planted(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """3,000 signals, each made of 3 among 50 atoms in 20 dimensions, and those atoms."""
    generator = np.random.default_rng(seed)
    atoms = unit(generator.standard_normal((50, 20)))
    active = generator.permuted(np.tile(np.arange(50) < 3, (3000, 1)), axis=1)
    return (generator.standard_normal(active.shape) * active) @ atoms, atoms


def spectra(n_each: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Six classes of curves that differ by one faint peak on one baseline, and their labels."""
    generator, bands = np.random.default_rng(seed), np.linspace(0, 1, 120)
    labels = np.arange(6).repeat(n_each)
    heights = generator.normal(0.02 * labels, 0.003)[:, None]
    tilts = generator.normal(0, 0.01, heights.shape)
    curves = 2 - bands**2 + tilts * bands + heights * np.exp(-200 * (bands - 0.6) ** 2)
    return generator.normal(curves, 0.001), labels


def subspaces(n_classes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Eight noisy rows from each of many three-dimensional subspaces, and their labels."""
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(n_classes, 8, 3)) @ generator.normal(size=(n_classes, 3, 48))
    return generator.normal(rows, 0.3).reshape(-1, 48), np.arange(n_classes).repeat(8)


def photographs(setting: Setting, part: str) -> list[ImageFile]:
    """Berkeley's "train" or "val"; without them, one of scikit-learn's two for each."""
    if setting.berkeley is None:
        return [bundled.photographs()[part == "val"]]
    return find_images(setting.berkeley / part, Reading())[0]


@functools.cache
def patches(setting: Setting, part: str) -> np.ndarray:
    rows = random_patches(photographs(setting, part), 10, 100_000 if part == "train" else 20_000, 0)
    return (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)


@functools.cache
def patch_workload(setting: Setting, n_atoms: int) -> Workload:
    atoms = lista.learn_dictionary(patches(setting, "train"), n_atoms, PATCH_ALPHA).numpy()
    name = f"{'Berkeley' if setting.berkeley else 'Bundled'} patches, {n_atoms} atoms"
    return Workload(name, patches(setting, "val"), atoms, PATCH_ALPHA)


@functools.cache
def faces(setting: Setting) -> Dataset:
    dataset = read_faces(setting.need("yale"), list(FACE_SIZE))
    dataset.signals = dataset.signals[:]
    return dataset


class Halves(NamedTuple):
    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray


def face_halves(setting: Setting, seed: int) -> Halves:
    rows, labels = faces(setting).signals, np.asarray(faces(setting).labels)
    test = hold_out(labels, 0.5, seed)
    return Halves(rows[~test], labels[~test], rows[test], labels[test])


def projected(halves: Halves, kind: str, size: int, seed: int) -> Halves:
    """Unit features, fitted on the training half as `lista.SRC` fits them."""
    classes = torch.from_numpy(np.unique(halves.train_labels, return_inverse=True)[1])
    matrix = fit_features(kind, size, torch.from_numpy(halves.train), classes, FACE_SIZE, seed)
    train, test = (unit(rows @ matrix.numpy()) for rows in (halves.train, halves.test))
    return halves._replace(train=train, test=test)


@functools.cache
def lasso_workloads(setting: Setting) -> list[Workload]:
    x, atoms = (part.astype(np.float32) for part in gaussian(20_000, 200, 100))
    found = [patch_workload(setting, n_atoms) for n_atoms in (100, 400)]
    found.append(Workload("Gaussian, 200 atoms", x, atoms, 0.15))
    for size in (120, 504) if setting.yale else ():
        halves = projected(face_halves(setting, 0), "eigenfaces", size, 0)
        found.append(Workload(f"Yale B, {size} features", halves.test, halves.train, FACE_ALPHA))
    return found


def mnist(setting: Setting) -> Halves:
    dataset = bundled.torchvision_set("mnist", str(setting.need("mnist")))
    rows, labels = dataset.signals / np.float32(255), np.asarray(dataset.labels)
    test = np.asarray(dataset.held_out)
    return Halves(rows[~test], labels[~test], rows[test], labels[test])
