"""Data that needs no path: scikit-learn's digits and photographs, and torchvision's MNISTs."""

import functools
from importlib import resources
from typing import Any

import numpy as np

from lista._core.errors import InputError
from lista._core.images import Layout
from lista.data.dataset import Dataset
from lista.data.images import ImageFile

TORCHVISION_SETS = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST"}


def digits() -> Dataset:
    from sklearn.datasets import load_digits

    signals, labels = load_digits(return_X_y=True)
    layout = Layout(image_size=[8, 8], column_major=False, pixel_scale=16.0)
    return Dataset(signals.astype(np.float32), labels, layout=layout)


def photographs() -> list[ImageFile]:
    folder: Any = resources.files("sklearn.datasets.images")
    names = "china.jpg", "flower.jpg"
    return [ImageFile(name, functools.partial((folder / name).open, "rb")) for name in names]


def torchvision_set(name: str, root: str) -> Dataset:
    """Both parts of the set, downloaded to `root` if they are not there."""
    from torchvision import datasets

    kind = getattr(datasets, TORCHVISION_SETS[name])
    try:
        parts = [kind(root, train=train, download=True) for train in (True, False)]
    except (RuntimeError, OSError) as error:
        reason = str(error).strip().splitlines()[-1]
        raise InputError(f"{name} is not in {root}, and downloading it failed: {reason}") from None
    signals = np.concatenate([part.data.flatten(1).numpy() for part in parts])
    labels = np.concatenate([part.targets.numpy() for part in parts])
    held_out = np.arange(len(labels)) >= len(parts[0])
    layout = Layout(image_size=[28, 28], pixel_scale=255.0)
    return Dataset(signals, labels, layout=layout, held_out=held_out)
