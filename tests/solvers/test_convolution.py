"""`lista.Convolution`, against the matrix of its filters' shifts, written out by hand."""

import itertools

import numpy as np
import pytest
import torch

from lista.problem.convolution import Convolution

# Filters as (K, C, h, w), an image's size, and the stride.
GEOMETRIES = [
    ((3, 1, 3, 3), (7, 8), (1, 1)),
    ((4, 2, 4, 5), (9, 11), (2, 3)),
    ((5, 3, 4, 4), (8, 6), (2, 2)),
    ((2, 1, 4, 2), (4, 2), (1, 2)),
    ((2, 2, 1, 19), (1, 40), (1, 1)),
]
PADDINGS = "circular", "zeros"


def matrix_of(filters, size, stride, padding):
    (n_filters, channels, *sides), circular = filters.shape, padding == "circular"
    grid = [-(-n // s) for n, s in zip(size, stride, strict=True)]
    atoms = np.zeros((n_filters, *grid, channels, *size))
    for i, j, a, b in itertools.product(*map(range, (*grid, *sides))):
        y = i * stride[0] - (sides[0] - stride[0]) // 2 + a
        x = j * stride[1] - (sides[1] - stride[1]) // 2 + b
        if circular or (0 <= y < size[0] and 0 <= x < size[1]):
            atoms[:, i, j, :, y % size[0], x % size[1]] += filters[:, :, a, b]
    return atoms.reshape(n_filters * np.prod(grid), -1)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("shape", "size", "stride"), GEOMETRIES)
def test_the_operator_is_the_matrix_of_shifts(shape, size, stride, padding):
    generator = np.random.default_rng(0)
    filters, images = generator.normal(size=shape), generator.normal(size=(2, shape[1], *size))
    atoms = Convolution(filters, stride, padding=padding)
    matrix = matrix_of(filters, size, stride, padding)
    codes = atoms.adjoint(images)
    assert np.allclose(codes.flatten(1), images.reshape(2, -1) @ matrix.T)
    assert np.allclose(atoms.product(codes, size).flatten(1), codes.flatten(1).numpy() @ matrix)
    assert np.linalg.norm(matrix, 2) <= 1.01 * atoms.over(images.shape, torch.device("cpu"))[1].norm


def test_the_norm_is_that_of_a_large_image():
    filters = np.random.default_rng(0).normal(size=(3, 2, 4, 3))
    exact = np.linalg.norm(matrix_of(filters, (24, 20), (2, 1), "circular"), 2)
    assert Convolution(filters, (2, 1)).norm == pytest.approx(exact, rel=0.01)
