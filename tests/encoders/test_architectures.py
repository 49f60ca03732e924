import numpy as np
import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES
from tests.helpers import gaussian, textbook_gap


def shrink(values, threshold):
    return np.sign(values) * np.maximum(abs(values) - threshold, 0)


def jiggled(arch, n_atoms=50, n_features=20, **options):
    """An encoder whose weights have left their start, as after training."""
    encoder = ARCHITECTURES[arch](gaussian(1, n_atoms, n_features)[1], 0.1, 3, **options)
    generator = torch.Generator().manual_seed(0)
    for name, weight in encoder.named_parameters():
        weight.data += encoder.step_sizes()[name] * torch.randn(weight.shape, generator=generator)
    return encoder.eval()


@pytest.mark.filterwarnings("ignore::lista.ConvergenceWarning")
@pytest.mark.parametrize(
    "options", [{}, {"positive": True, "l2": 0.2, "weights": np.linspace(1, 2, 50)}]
)
@pytest.mark.parametrize(
    ("arch", "parent"),
    [(arch, "ista") for arch in ("lista", "lista_low_rank", "step_lista", "lista_cp")]
    + [("lfista", "fista")],
)
def test_untrained_it_is_its_parent(arch, parent, options):
    x, atoms = gaussian()
    expected = lista.solve(x, 3 * atoms, 0.2, method=parent, max_iter=6, **options).codes
    found = ARCHITECTURES[arch](3 * atoms, 0.2, 5, **options)(x).detach()
    np.testing.assert_allclose(found, expected, atol=2e-6)


def test_untrained_lcod_is_the_papers_coordinate_descent():
    x, atoms = gaussian(1)
    drive, code = atoms @ x[0], np.zeros(50)
    for _ in range(9):
        change = shrink(drive, 0.1) - code
        k = abs(change).argmax()
        drive, code[k] = drive + (np.eye(50) - atoms @ atoms.T)[k] * change[k], code[k] + change[k]
    found = ARCHITECTURES["lcod"](atoms, 0.1, 9)(x)[0].detach()
    np.testing.assert_allclose(found, shrink(drive, 0.1), atol=1e-6)


@pytest.mark.parametrize("arch", ["admm", "tied_admm"])
def test_untrained_admm_is_textbook_over_relaxed_admm(arch):
    x, atoms = gaussian()
    codes = duals = np.zeros((40, 50))
    for _ in range(6):
        ridge = (x @ atoms.T + 0.7 * (codes - duals)) @ np.linalg.inv(
            atoms @ atoms.T + 0.7 * np.eye(50)
        )
        relaxed = 1.8 * ridge - 0.8 * codes + duals
        codes = shrink(relaxed, 0.1 / 0.7)
        duals = relaxed - codes
    np.testing.assert_allclose(
        ARCHITECTURES[arch](atoms, 0.1, 5, rho=0.7)(x).detach(), codes, atol=1e-5
    )


def test_alistas_matrix_solves_its_constrained_least_squares():
    atoms = gaussian()[1]
    matrix = ARCHITECTURES["alista"](atoms, 0.1).W.double().numpy()
    best = np.linalg.solve(atoms.T @ atoms, atoms.T)
    np.testing.assert_allclose(matrix, best / np.diag(atoms @ best), atol=1e-4)


def test_pruning_and_rank_limit_the_lateral_matrix():
    assert jiggled("lista_pruned", density=0.1).derive()["S"].count_nonzero() == 250
    assert jiggled("lista_low_rank", rank=4).U.shape == (50, 4)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 2, 3), (7, 17, 5), (211, 130, 67), (30, 33, 300), (99, 301, 199)]
)
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_fast_path_matches_torch(arch, shape, positive):
    encoder, x = (
        jiggled(arch, *shape[1:], positive=positive),
        torch.tensor(gaussian(*shape, seed=1)[0]).float(),
    )
    with torch.no_grad():
        fast = encoder(x)
    plain = encoder.network.in_torch(x, encoder.derive()).detach()
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-5)
    assert not positive or fast.min() >= 0


def test_the_fast_path_reads_each_matrix_of_a_custom_network():
    class TwoDescents(ARCHITECTURES["lcod"]):
        def derive(self):
            both = torch.stack([self.S, -self.S, 0.5 * self.S, self.S.flip(0)])
            return super().derive() | {"S": both.reshape(2, 2, 50, 50)}

        @staticmethod
        def unroll(layers, x, weights, depth):
            drive, thresholds = layers.linear(x, weights["W"]), weights["thresholds"]
            for matrix in weights["S"][0][0], weights["S"][1][0], weights["S"][0][1]:
                drive = layers.descend(drive, matrix, thresholds, depth)
            return layers.shrink((1, drive), thresholds=thresholds)[1]

    x, atoms = (torch.tensor(part).float() for part in gaussian(300))
    encoder = TwoDescents(atoms, 0.1, 3)
    torch.testing.assert_close(encoder.eval()(x), encoder.network.in_torch(x, encoder.derive()))


@pytest.mark.parametrize("arch", ["lista", "lfista"])
@pytest.mark.parametrize("factored", [False, True])
def test_a_network_equals_the_tied_one_that_it_adopts(arch, factored):
    (x, _), atoms = gaussian(), gaussian(1)[1] * np.linspace(0.3, 3, 50)[:, None]
    lasso = {"weights": np.linspace(1, 2, 50), "l2": 0.1}
    tied = ARCHITECTURES["tied_lista"](atoms, 0.1, 3, rho=2.0, momentum=arch == "lfista", **lasso)
    for weight in tied.parameters():
        weight.data += 0.1 * torch.linspace(-1, 1, weight.numel()).view_as(weight)
    encoder = ARCHITECTURES[arch](atoms, 0.1, 3, factored=factored, **lasso)
    encoder.adopt(tied)
    assert tied(x).count_nonzero() > 100
    torch.testing.assert_close(encoder(x), tied(x), atol=1e-5, rtol=0)


@pytest.mark.parametrize("arch", ["tied_lista", "lista_cp"])
def test_the_preconditioned_start_is_its_iteration(arch):
    (x, atoms), codes = gaussian(), np.zeros((40, 50))
    matrix = 1.8 * np.linalg.solve(atoms.T @ atoms + 0.7 * np.eye(20), atoms.T)
    for _ in range(4):
        codes = shrink(codes + (x - codes @ atoms) @ matrix, 0.05)
    found = ARCHITECTURES[arch](atoms, 0.1, 3, rho=0.7, level=0.5)(x).detach()
    np.testing.assert_allclose(found, codes, atol=1e-5)


def test_a_row_has_the_same_bits_among_sparse_and_dense_codes():
    x, atoms = gaussian(96, 301, 199)
    encoder = ARCHITECTURES["tied_admm"](atoms, 0.01, 3).eval()
    sparse = np.vstack([x[:1], 0.05 * atoms[:95]])
    assert encoder(sparse).count_nonzero() < encoder(x).count_nonzero() / 10
    assert encoder(sparse)[0].equal(encoder(x)[0])


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_saving_gaps_and_refinement(arch, tmp_path):
    (x, _), atoms = gaussian(), gaussian(1)[1]
    encoder = jiggled(arch)
    encoder.save(tmp_path / "encoder.safetensors")
    loaded = lista.load_encoder(tmp_path / "encoder.safetensors")
    assert type(loaded) is type(encoder) and not loaded.training and loaded(x).equal(encoder(x))
    np.testing.assert_allclose(
        loaded.gap(x), textbook_gap(x, atoms, loaded(x).detach(), 0.1), atol=1e-9
    )
    assert textbook_gap(x, atoms, loaded.refine(x, 1e-9).codes, 0.1).max() <= 1e-9


@pytest.mark.parametrize("arch", ["lista", "lfista", "admm", "lcod", "step_lista"])
def test_codes_at_a_layer_are_those_of_a_shallower_network(arch):
    x, atoms = map(torch.tensor, gaussian())
    deep, shallow = (ARCHITECTURES[arch](atoms, 0.1, depth) for depth in (6, 2))
    torch.testing.assert_close(deep.codes_at(x, 2), shallow(x))
