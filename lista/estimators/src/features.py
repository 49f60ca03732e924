"""The linear features of Wright et al. 2009, each a matrix (n_pixels, n_features).

As in the paper, no mean is subtracted from a query: that would break the subspace model.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import unit_rows
from lista.encoders.contrast import averages

SUPERVISED = ("fisherfaces", "laplacianfaces")
FEATURES = ("downsample", "eigenfaces", "random", *SUPERVISED)
DEFAULT_SIZE = 504
SHRINKAGE = 0.1  # of a scatter matrix's mean eigenvalue, added to its diagonal


def fit_features(
    kind: str,
    size: int | None,
    samples: Tensor,
    classes: Tensor,
    image_shape: Sequence[int] | None,
    seed: int,
) -> Tensor:
    """`classes` numbers the samples' classes from 0. By default there are up to 504 features."""
    n_samples, n_pixels = samples.shape
    most = {"downsample": n_pixels, "random": n_pixels, "fisherfaces": int(classes.max())}
    limit = min(n_pixels, most.get(checks.choice(kind, "features", FEATURES), n_samples - 1))
    if size is not None and checks.count(size, "n_components") > limit:
        raise InputError(f"these samples allow at most {limit} {kind} features, not {size}")
    size = size or min(DEFAULT_SIZE, limit)
    job = f"finding {size:,} {kind} features of {n_pixels:,} values"
    require_room(12 * n_pixels * size, job, "lower n_components")
    if kind == "random":
        normal = np.random.default_rng(seed).standard_normal((n_pixels, size), np.float32)
        return torch.from_numpy(normal) / n_pixels**0.5
    if kind == "downsample":
        if image_shape is None:
            raise InputError('features="downsample" needs image_shape, or samples that are images')
        height = min(max(1, round((size * image_shape[0] / image_shape[1]) ** 0.5)), image_shape[0])
        width = min(max(1, round(size / height)), image_shape[1])
        return torch.kron(averages(image_shape[0], height), averages(image_shape[1], width))
    samples = unit_rows(samples).float()
    if kind == "eigenfaces":
        return principal_axes(samples - samples.mean(0), size)[0]
    axes = principal_axes(samples - samples.mean(0), max(size, min(n_samples // 2, DEFAULT_SIZE)))[
        0
    ]
    reduced = (samples @ axes).double()
    reduced = reduced - reduced.mean(0)
    pair = _fisher(reduced, classes) if kind == "fisherfaces" else _laplacian(reduced, classes)
    return axes @ _most_separating(*pair)[:, :size].float()


def principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` leading right singular vectors, as columns, and their squared values."""
    wide, job = (
        len(rows) < rows.shape[1],
        "finding the axes of {:,} rows of {:,}".format(*rows.shape),
    )
    require_room(32 * min(rows.shape) ** 2, job, "take fewer samples or smaller ones", rows.device)
    values, vectors = torch.linalg.eigh((rows @ rows.T if wide else rows.T @ rows).double())
    values, vectors = values.flip(0)[:count].clamp(min=0), vectors.flip(1)[:, :count].to(rows.dtype)
    if wide:  # a direction that the rows lack becomes a zero column
        vectors = rows.T @ (
            vectors * values.rsqrt().where(values > 1e-7 * values[0], 0).to(rows.dtype)
        )
    return vectors, values.to(rows.dtype)


def _class_sums(rows: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    counts = classes.bincount()[:, None]
    return rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, classes, rows), counts


def _fisher(rows: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Total and within-class scatter (Belhumeur, Hespanha & Kriegman 1997)."""
    sums, counts = _class_sums(rows, classes)
    deviations = rows - (sums / counts)[classes]
    return rows.T @ rows, deviations.T @ deviations


def _laplacian(rows: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """X'DX and X'LX for a graph that joins each class by similarity (He et al. 2005)."""
    largest = int(classes.bincount().max())
    job = f"finding laplacianfaces for a class of {largest:,} samples"
    require_room(32 * largest**2, job, 'take fewer samples, or features="fisherfaces"')
    spread, roughness = rows.new_zeros(2, rows.shape[1], rows.shape[1])
    for members in rows[classes.argsort(stable=True)].split(classes.bincount().tolist()):
        distances = torch.cdist(members, members).square()
        weights = (-distances / (distances.mean() + math.ulp(1))).exp()
        degrees = members.T @ (weights.sum(1, keepdim=True) * members)
        spread, roughness = spread + degrees, roughness + degrees - members.T @ weights @ members
    return spread, roughness


def _most_separating(large: Tensor, small: Tensor) -> Tensor:
    """The directions in which `large` most exceeds `small`, best first."""
    values, vectors = torch.linalg.eigh(small)
    floor = SHRINKAGE * values.mean() + 1e-9 * large.diagonal().mean() + 1e-300
    whitening = vectors * (values.clamp(min=0) + floor).rsqrt()
    directions = whitening @ torch.linalg.eigh(whitening.T @ large @ whitening)[1].flip(1)
    return directions / directions.norm(dim=0).mean()


def whitening(rows: Tensor, strength: float) -> Tensor:
    """A matrix that evens out the rows' spectrum: not at all at strength 0, and fully at 1."""
    axes, values = principal_axes(rows, min(rows.shape))
    return axes * ((values + SHRINKAGE * values.median() + 1e-6 * values[0]) / values[0]) ** (
        -strength / 2
    )
