"""Extended Yale B as distributed, and the two splits of Wright et al. 2009."""

import re
from pathlib import Path

import numpy as np

from lista._core.errors import InputError
from lista.data.dataset import Dataset, Reading
from lista.data.files import read_files

SUBSET_2, SUBSET_3 = 25.5, 52.0  # the light's largest angle in each, in degrees


def read_faces(
    path: Path, image_size: list[int] | None, exclude: list[str] | None = None
) -> Dataset:
    reading = Reading(image_size=image_size)
    reading.exclude = reading.exclude if exclude is None else exclude
    dataset = read_files(path, reading)
    if dataset.names is None or dataset.labels is None:
        raise InputError(
            f"{path} must be the CroppedYale folder or zip, with a sub-folder a person"
        )
    return dataset


def by_lighting(dataset: Dataset) -> Dataset:
    """Lighting subsets 1 and 2 to train on, and subset 3 held out."""
    assert dataset.names is not None and dataset.labels is not None
    directions = []
    for name in dataset.names:
        if not (match := re.search(r"A([-+]\d+)E([-+]\d+)", name)):
            raise InputError(f"{name} does not give the light's direction, as in A+005E-10")
        directions.append([int(angle) for angle in match.groups()])
    angles = np.degrees(np.arccos(np.cos(np.radians(directions)).prod(1)))
    rows = np.flatnonzero(angles <= SUBSET_3)
    held_out = angles[rows] > SUBSET_2
    return Dataset(dataset.signals[rows], dataset.labels[rows], None, dataset.layout, 0, held_out)
