"""Every CPU kernel on awkward sizes. `.ci/kernels` repeats this at each width, checking bounds."""

import itertools

import numpy as np
import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES
from tests.helpers import coherent, gaussian, textbook_gap, unit


def around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


WIDTHS = around(2, 4, 8, 16, 32, 64, 128)  # vectors and panels, at every width
HEIGHTS = [1, 2, 3, *around(6, 48, 96)]  # tiles and blocks


def shapes(*seed):
    """(rows, atoms, features): each width as both of the last two, in a seeded pairing."""
    generator = np.random.default_rng([*"".join(map(str, seed)).encode()])
    heights = itertools.cycle(generator.permutation(HEIGHTS).tolist())
    return list(zip(heights, WIDTHS, generator.permutation(WIDTHS).tolist(), strict=False))


def check_lasso(x, atoms, depth, names=(), dtype=np.float64):
    generator, (x, atoms) = np.random.default_rng(0), (x.astype(dtype), atoms.astype(dtype))
    x[0] = atoms[0]  # so that some code is not zero, whatever the signs
    alpha, mask = 1 / depth, generator.random(x.shape) < 0.7
    mask[0] = True
    choices = {"positive": True, "l2": 0.05, "mask": mask}
    choices["weights"] = generator.uniform(0.5, 1.2, len(atoms))
    lasso = {name: choices[name] for name in names if name != "init"}
    start = generator.normal(size=(len(x), len(atoms))) * (generator.random(len(atoms)) < 0.2)
    tol = 1e-4 if dtype is np.float32 else 1e-8
    found = lista.solve(x, atoms, alpha, tol=tol, init=start if "init" in names else None, **lasso)
    assert textbook_gap(x, atoms, found.codes, alpha, **lasso).max() <= 1.01 * tol
    assert "positive" not in names or found.codes.min() >= 0


OPTIONS = ["", "positive", "weights", "l2", "mask", "init", "positive weights l2 mask init"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("depth", [5, 200], ids=["descent", "admm"])
@pytest.mark.parametrize("options", OPTIONS)
def test_the_teacher_solves_every_shape(options, depth, dtype):
    for shape in shapes(options, depth, dtype.__name__):
        check_lasso(*gaussian(*shape), depth, options.split(), dtype)


@pytest.mark.parametrize("options", ["", "mask", "l2"])
@pytest.mark.parametrize(
    "shape",
    [(7, 2049, 3), (7, 2051, 131), (3, 33, 513), (2, 515, 529)],
    ids=["no_gram", "no_gram_two_blocks", "long_rows", "large_support"],
)
def test_the_teacher_solves_large_problems(shape, options):
    check_lasso(*gaussian(*shape), 100, options.split())


@pytest.mark.parametrize("options", ["", "mask", "init"])
def test_the_teacher_solves_when_every_atom_is_used(options):
    """At 48 atoms the support fills the first room for a working set to its edge."""
    for n_atoms in around(48):
        check_lasso(*gaussian(7, n_atoms, 97), 1e4, options.split())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_teacher_solves_on_coherent_and_repeated_atoms(dtype):
    """These take many pivots, and float32 codes then need careful rounding."""
    for shape in shapes("coherent"):
        x, atoms = coherent(*shape)
        check_lasso(x, np.vstack([atoms, atoms[:3]]), 1000, dtype=dtype)


@pytest.mark.filterwarnings("ignore::lista.ConvergenceWarning")
@pytest.mark.parametrize("limits", [{"max_iter": 3}, {"max_iter": 40}, {"tol": 0}], ids=str)
def test_a_row_that_stops_short_has_an_honest_gap(limits):
    for shape in shapes(limits):
        x, atoms = (part.astype(np.float32) for part in gaussian(*shape))
        found = lista.solve(x, atoms, 0.002, **limits)
        assert (found.gap.numpy() <= 1.01 * textbook_gap(x, atoms, found.codes, 0.002) + 1e-9).all()


def test_the_teacher_meets_a_bound_on_the_residual():
    for shape in shapes("epsilon"):
        atoms = gaussian(*shape)[1]
        x = unit(np.random.default_rng(0).normal(size=shape[:2]) @ atoms)
        codes = lista.solve(x, atoms, epsilon=0.2, tol=1e-8).codes.numpy()
        residuals = x - codes @ atoms
        lengths = np.linalg.norm(residuals, axis=1)
        bound = ((residuals * x).sum(1) - 0.2 * lengths) / abs(residuals @ atoms.T).max(1)
        assert lengths.max() <= 0.2 + 1e-7
        np.testing.assert_allclose(abs(codes).sum(1), bound, rtol=1e-5)


def check_encoder(arch, x, atoms, alpha, positive=False):
    encoder = ARCHITECTURES[arch](atoms, alpha, 2, positive=positive)
    x = torch.tensor(x, dtype=torch.float32)
    plain = encoder.network.in_torch(x, encoder.derive()).detach()
    with torch.no_grad():
        torch.testing.assert_close(encoder.eval()(x), plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_an_encoder_matches_torch_on_every_shape(arch):
    for number, shape in enumerate([*shapes(arch), (31, 256, 513), (3, 513, 127)]):
        check_encoder(arch, *gaussian(*shape), 0.05, positive=number % 3 == 0)


@pytest.mark.parametrize("n_atoms", [*around(130, 192), 1025])
@pytest.mark.parametrize("n_rows", [1, 97])
def test_products_of_sparse_rows_match_torch(n_rows, n_atoms):
    x, atoms = gaussian(n_rows, n_atoms, 35)
    x[abs(x) < 0.25] = 0
    check_encoder("lista", x, atoms, 0.2)


def test_class_residuals_match_numpy():
    for n_rows, n_atoms, n_features in shapes("classes"):
        x, atoms = gaussian(n_rows, n_atoms + 2, n_features + 1)
        labels = np.arange(len(atoms)) % 3
        codes = lista.solve(x, atoms, 0.1, tol=1e-10).codes.numpy()
        fits = np.stack([(codes * (labels == label)) @ atoms for label in range(3)], 1)
        scores = lista.SRC(alpha=0.1, device="cpu").fit(atoms, labels).decision_function(x)
        np.testing.assert_allclose(-scores, np.linalg.norm(x[:, None] - fits, axis=2), atol=1e-2)


@pytest.mark.filterwarnings("ignore::lista.ConvergenceWarning")
@pytest.mark.parametrize("n_atoms", [5, 30])
def test_huge_codes_do_not_pass_once_rounding_has_spoiled_their_fit(n_atoms):
    x, atoms = gaussian(20_000, n_atoms, 2)
    x, atoms = x.astype(np.float32), atoms * [1, 1e-4] @ [[0.6, 0.8], [-0.8, 0.6]]
    found = lista.solve(x, atoms, 0, positive=True)
    residuals = np.linalg.norm(x - found.codes.double().numpy() @ atoms, axis=1)
    assert residuals[found.converged].max(initial=0) < 1.1e-6
