"""`lista.Convolution`, against the matrix of its filters' shifts, written out by hand."""

import itertools

import numpy as np
import pytest
import torch

import lista
from lista import Convolution
from lista.problem.certificate import certify
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.solvers.fista import momenta
from tests.helpers import python, textbook_gap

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


def posed(shape, size, stride, padding="circular", n_images=2):
    generator = np.random.default_rng(1)
    filters = generator.normal(size=shape) / np.prod(shape[1:]) ** 0.5
    images = generator.normal(size=(n_images, shape[1], *size))
    return images, filters, Convolution(filters, stride, padding=padding)


def gaps(images, matrix, codes, *args, **options):
    rows = (np.asarray(part).reshape(len(images), -1) for part in (images, codes))
    return textbook_gap(next(rows), matrix, next(rows), *args, **options)


@pytest.fixture(params=[64, 2], ids=["whole", "tiled"])
def side(request, monkeypatch):
    monkeypatch.setattr("lista.kernels.cpu.tiles.SIDE", request.param)
    monkeypatch.setattr("lista.kernels.cpu.tiles.LEAST_TILE", 2)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [*GEOMETRIES, ((3, 1, 3, 2), (25, 19), (1, 1)), ((20, 2, 3, 4), (23, 27), (2, 2))],
)
def test_the_gap_is_the_textbooks(shape, size, stride, padding, side):
    images, filters, atoms = posed(shape, size, stride, padding)
    matrix = matrix_of(filters, size, stride, padding)
    found = lista.solve(images, atoms, 0.5, tol=1e-9)
    assert gaps(images, matrix, found.codes, 0.5).max() <= 1e-9
    with pytest.warns(lista.ConvergenceWarning):
        early = lista.solve(images, atoms, 0.5, max_iter=1, tol=1e-9)
    assert np.allclose(early.gap, gaps(images, matrix, early.codes, 0.5))


@pytest.mark.parametrize("method", ["cd", "ista", "fista", "admm"])
@pytest.mark.parametrize(
    "names", ["", "positive l2", "by_filter alphas", "by_entry init", "mask init positive"]
)
def test_options_give_the_dense_problems_optimum(method, names):
    geometry, generator = ((3, 2, 4, 3), (12, 9), (2, 1)), np.random.default_rng(2)
    images, filters, atoms = posed(*geometry)
    shape = 2, 3, 6, 9
    known = {
        "positive": {"positive": True},
        "l2": {"l2": 0.3},
        "alphas": {"alpha": [0.4, 0.7]},
        "by_filter": {"weights": np.array([0.8, np.inf, 2])[:, None, None]},
        "by_entry": {"weights": generator.choice([0.7, 1.5, np.inf], shape)},
        "init": {"init": generator.normal(size=shape)},
        "mask": {"mask": generator.random((12, 9)) < 0.7},
    }
    options = {"alpha": 0.5} | {k: v for name in names.split() for k, v in known[name].items()}
    images = np.where(options.get("mask", True), images, np.nan)
    codes = lista.solve(images, atoms, method=method, tol=1e-9, **options).codes
    for name, whole in ("weights", shape), ("init", shape), ("mask", images.shape):
        if name in options:
            options[name] = np.broadcast_to(options[name], whole).reshape(2, -1)
    matrix = matrix_of(filters, *geometry[1:], "circular")
    expected = lista.solve(images.reshape(2, -1), matrix, tol=1e-10, **options).codes
    assert expected.any() and np.allclose(codes.flatten(1), expected, atol=1e-5)


def test_a_gap_counts_every_option(side):
    images, filters, atoms = posed((3, 1, 3, 3), (20, 21), 1, "zeros", 1)
    generator = np.random.default_rng(3)
    weights, mask = 0.5 + generator.random((3, 20, 21)), generator.random((20, 21)) < 0.8
    options = {"positive": True, "weights": weights, "l2": 0.2, "mask": mask}
    with pytest.warns(lista.ConvergenceWarning):
        found = lista.solve(images, atoms, 0.3, max_iter=2, **options)
    options |= {"weights": weights.ravel(), "mask": mask.ravel()}
    matrix = matrix_of(filters, (20, 21), (1, 1), "zeros")
    assert np.allclose(found.gap, gaps(images, matrix, found.codes, 0.3, **options))


@pytest.mark.parametrize(
    ("filters", "ndim", "signals", "codes"),
    [
        ((3, 4), None, (20,), (3, 20)),
        ((3, 4), None, (2, 20), (2, 3, 20)),
        ((3, 2, 4), 1, (5, 2, 20), (5, 3, 20)),
        ((3, 4, 4), None, (8, 9), (3, 8, 9)),
        ((3, 4, 4), None, (1, 8, 9), (1, 3, 8, 9)),
        ((3, 4, 4), None, (2, 1, 8, 9), (2, 3, 8, 9)),
        ((3, 4, 4), None, (2, 2, 8, 9), (2, 2, 3, 8, 9)),
        ((3, 1, 4, 4), None, (8, 9), (3, 8, 9)),
        ((3, 1, 4, 4), None, (2, 8, 9), (2, 3, 8, 9)),
        ((3, 1, 4, 4), None, (2, 1, 8, 9), (2, 3, 8, 9)),
        ((3, 2, 4, 4), None, (2, 8, 9), (3, 8, 9)),
    ],
)
def test_shapes_dense_and_sparse(filters, ndim, signals, codes):
    generator = torch.Generator().manual_seed(0)
    atoms = Convolution(torch.randn(filters, generator=generator), padding="zeros", ndim=ndim)
    x = torch.randn(signals, generator=generator)
    dense, sparse = (lista.solve(x, atoms, 1, sparse=wanted) for wanted in (False, True))
    assert dense.codes.shape == codes and dense.codes.dtype is torch.float32
    assert dense.gap.shape == dense.converged.shape == codes[: -atoms.ndim - 1]
    assert sparse.codes.to_dense().equal(dense.codes)
    torch.testing.assert_close(atoms.product(sparse.codes), atoms.product(dense.codes))


@pytest.mark.parametrize(
    ("dtype", "scale", "tol"),
    [(torch.float16, 1, 1e-4), (torch.float32, 1e30, 1e-8), (torch.float64, 1e-200, 1e-11)],
)
def test_any_type_and_scale(dtype, scale, tol):
    images, filters, _ = posed((4, 1, 3, 3), (10, 10), 1, n_images=1)
    factors = np.array([0, 1e-3, 1, 1e3])
    atoms, x = Convolution(filters * factors[:, None, None, None]), torch.tensor(images * scale)
    options = {"weights": factors + (factors == 0), "tol": tol}
    found = lista.solve(x := x.to(dtype), atoms, 0.3 * scale, **options)
    best = lista.solve(x.double(), atoms, 0.3 * scale, **options | {"tol": 1e-12})
    operator = atoms.over(x.shape, x.device)[1]
    problem = Problem(operator, Penalty.create(0.3 * scale, weights=options["weights"]))
    ours, least = (
        certify(problem, x.flatten(1), s.codes.flatten(1)).objective for s in (found, best)
    )
    assert found.codes.dtype is dtype and ours - least <= (1.01 * found.gap.double() + 1e-12) * ours


def test_threads_change_nothing(threads, side):
    images, _, atoms = posed((4, 1, 3, 3), (40, 40), 1, n_images=3)
    found = [threads(n) or lista.solve(images, atoms, 0.5).codes for n in (1, 3)]
    assert found[0].equal(found[1])


@pytest.mark.filterwarnings("ignore::lista.ConvergenceWarning")
def test_fista_takes_the_textbooks_steps():
    images, _, atoms = posed((3, 1, 4, 4), (9, 8), 2, "zeros")
    x, step = torch.tensor(images), atoms.norm**-2
    codes = point = 0 * atoms.adjoint(x)
    for _, momentum in zip(range(4), momenta(), strict=False):
        moved = point + step * atoms.adjoint(x - atoms.product(point, (9, 8)))
        before, codes = codes, torch.nn.functional.softshrink(moved, 0.2 * step)
        point = codes + momentum * (codes - before)
    assert lista.solve(x, atoms, 0.2, method="fista", max_iter=4).codes.allclose(codes)


def test_without_numba_and_at_no_tolerance(allow_numba):
    images, _, atoms = posed((3, 1, 3, 3), (7, 8), 1)
    with pytest.warns(lista.ConvergenceWarning):
        best = lista.solve(images, atoms, 0.5, tol=0)
    allow_numba(False)
    assert best.gap.max() < 1e-13
    assert lista.solve(images, atoms, 0.5, tol=1e-9).codes.allclose(best.codes, atol=1e-6)


@pytest.mark.parametrize(("padding", "l2"), [("circular", 0), ("zeros", 0.1)])
def test_gradients_agree_with_finite_differences(padding, l2):
    images, filters, _ = posed((2, 2, 3, 2), (5, 4), 1)
    mask = np.random.default_rng(0).random(images.shape) < 0.8

    def codes(x, filters, alpha, weights):
        atoms = Convolution(filters, (2, 1), padding=padding)
        return lista.solve(x, atoms, alpha, weights=weights, l2=l2, mask=mask, tol=1e-13).codes

    given = [
        torch.tensor(np.array(v), requires_grad=True)
        for v in (images, filters, [0.2, 0.3], [1, 1.5])
    ]
    assert torch.autograd.gradcheck(codes, given, fast_mode=True)


FILTERS, IMAGE = np.ones((2, 3, 3)), np.eye(6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Convolution(np.ones(3)), "must have the shape"),
        (lambda: Convolution(FILTERS * np.nan), "NaN"),
        (lambda: Convolution(FILTERS, 4), "leaves gaps"),
        (lambda: Convolution(FILTERS, (1, 1, 1)), "stride"),
        (lambda: Convolution(FILTERS, padding="same"), "circular, zeros"),
        (lambda: Convolution(FILTERS).product(np.ones((3, 6, 6))), "codes must"),
        (lambda: Convolution(FILTERS).product(np.ones((2, 6, 6)), 7), "have codes of"),
        (lambda: lista.omp(IMAGE, Convolution(FILTERS), 2), "only lista.solve"),
        (lambda: lista.solve(IMAGE, Convolution(FILTERS), epsilon=1), "epsilon needs"),
        (
            lambda: lista.solve(IMAGE, Convolution(FILTERS, padding="zeros"), 1, method="admm"),
            "circ",
        ),
        (lambda: lista.solve(IMAGE, Convolution(np.ones((2, 3, 3, 3))), 1), r"\(..., 3, H, W\)"),
        (lambda: lista.solve(np.ones((6, 6, 2)), Convolution(FILTERS), 1), "channels before"),
        (lambda: lista.solve(IMAGE[:0], Convolution(FILTERS), 1), "empty"),
        (lambda: lista.solve(IMAGE * np.nan, Convolution(FILTERS), 1), "NaN"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(lista.InputError, match=cause):
        call()


@pytest.mark.parametrize(
    "option",
    [
        {"sum_to": 1},
        {"exclude": 0},
        {"weights": [0, 1]},
        {"weights": np.ones(6)},
        {"init": IMAGE},
        {"mask": [1, 0]},
        {"alpha": [1, 2]},
        {"alpha": 0, "positive": True},
    ],
)
def test_a_refusal_names_its_option(option):
    with pytest.raises(lista.InputError, match=next(iter(option)).rstrip("s")):
        lista.solve(IMAGE, Convolution(FILTERS), **{"alpha": 1} | option)


def test_an_alpha_too_large_is_named():
    with pytest.warns(lista.ZeroCodesWarning, match="is 3$"):
        lista.solve(IMAGE, Convolution(FILTERS), 5)
    assert lista.solve(0 * IMAGE, Convolution(FILTERS), 5).converged


@pytest.mark.slow
def test_memory_does_not_grow_with_the_atoms():
    """A dense code of this image would take 1 GB in float32."""
    program = """if True:
        import resource, numpy as np, lista
        atoms = lista.Convolution(np.random.default_rng(0).normal(size=(256, 4, 4)))
        image = np.zeros((1024, 1024), np.float32)
        image[::50, ::50] = 1
        peaks = []
        for part in image[:99, :99], image:
            atoms.product(lista.solve(part, atoms, 1, sparse=True).codes)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        print(peaks[1] / peaks[0])"""
    assert float(python("-c", program)) < 1.4


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["cd", "fista", "admm"])
def test_on_a_card(method):
    images, filters, _ = posed((2, 1, 3, 3), (6, 6), 1)
    found = []
    for device in "cuda", "cpu":
        given = [
            torch.tensor(np.array(v), device=device)
            for v in (images, filters, [0.5, 0.6], [1, 1.5])
        ]
        x, bank, alpha, weights = (part.requires_grad_() for part in given)
        atoms, mask = Convolution(bank), x.detach() > -1.5
        codes = lista.solve(x, atoms, alpha, weights=weights, mask=mask, method=method).codes
        rebuilt = atoms.product(codes)
        assert codes.device.type == rebuilt.device.type == device
        found.append(
            [t.cpu() for t in (codes, *torch.autograd.grad(rebuilt.square().sum(), given))]
        )
    torch.testing.assert_close(*found)
