"""Each feature end to end on a GPU."""

import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import lista
from lista.encoders import ARCHITECTURES
from lista.kernels.graphs import WARM_UP
from tests.helpers import coherent, faces, gaussian, textbook_gap

pytestmark = pytest.mark.cuda
SIMULATED = "tests.simulated_gpu.plugin" in sys.modules  # where each row takes many milliseconds


def on_gpu(array):
    return torch.tensor(array, dtype=torch.float32, device="cuda")


@pytest.mark.parametrize("method", ["cd", "fista", "admm"])
def test_solvers(method):
    x, atoms = map(on_gpu, gaussian(60 if SIMULATED else 3000, 200, 100))
    codes = lista.solve(x, atoms, 0.15, method=method).codes
    assert codes.is_cuda and textbook_gap(x.cpu(), atoms.cpu(), codes.cpu(), 0.15).max() <= 1e-4


def test_faces_and_constraints():
    x, atoms = coherent(2, 120, 30) if SIMULATED else coherent(200, 1207, 120)
    codes = lista.solve(x, atoms, 0.001, device="cuda").codes
    assert codes.is_cpu and textbook_gap(x, atoms, codes, 0.001).max() <= 1e-4
    for epsilon in 0, 0.01:
        sizes = (
            lista.solve(x[:8], atoms, epsilon=epsilon, device=d).codes.abs().sum(1)
            for d in ("cuda", "cpu")
        )
        np.testing.assert_allclose(*sizes, rtol=2e-4)


def test_dictionary_and_encoder(tmp_path):
    x = on_gpu(gaussian(100 if SIMULATED else 2000)[0])
    atoms = lista.learn_dictionary(x, 30, 0.1, steps=20)
    encoder = lista.train_encoder(x, atoms, 0.1, steps=100)
    assert encoder.gap(x).median() < 0.05 and encoder.refine(x).converged.all()
    encoder.save(tmp_path / "encoder.safetensors")
    on_cpu = lista.load_encoder(tmp_path / "encoder.safetensors")(x.cpu())
    torch.testing.assert_close(encoder(x).cpu(), on_cpu, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("arch", ["admm", "lista", "lcod", "alista"])
def test_the_training_step_is_a_graph_that_passes_its_check(arch, monkeypatch):
    def replay(graph):
        replays.append(graph)
        original(graph)

    replays, original = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", replay)
    x, atoms = map(on_gpu, gaussian(100))
    lista.train_encoder(x, atoms, 0.1, arch=arch, depth=2, steps=12, target="objective")
    assert len(replays) == 12 - WARM_UP


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_an_encoder_under_autocast(dtype):
    x, atoms = map(on_gpu, gaussian(70))
    encoder = ARCHITECTURES["lista"](atoms, 0.1, 2).cuda().requires_grad_(False)
    with torch.autocast("cuda", dtype):
        rough = encoder(x)
    assert rough.dtype is torch.float32
    assert 1e-5 < rough.dist(encoder(x)) / rough.norm() < 2e-2


@pytest.mark.parametrize("coder", ["exact", "learned"])
@pytest.mark.parametrize(
    "options", [{"features": "eigenfaces"}, {"robust": True}, {"max_atoms": 18}]
)
def test_classifier(coder, options):
    images, labels = faces()
    classifier = lista.SRC(coder, steps=10, device="cuda", **options).fit(images[::2], labels[::2])
    assert classifier.score(images[1::2], labels[1::2]) >= 0.95


@pytest.mark.parametrize("arch", [None, "lista", "lfista", "lcod"])
def test_a_network_is_held_to_the_teacher(arch):
    x, y = (part[: 160 if SIMULATED else None] for part in load_digits(return_X_y=True))
    classifier = lista.SRC("learned", arch=arch, steps=20, device="cuda").fit(x[::2], y[::2])
    exact = classifier.with_exact_coder().predict(x[1::2])
    assert (classifier.predict(x[1::2]) != exact).mean() < 0.01


def test_contrast_rejection_and_enrolling_agree_with_the_cpu():
    images, labels = faces(4, 8)
    queries = np.concatenate([images[1::2], np.random.default_rng(9).random((4, 16, 12))])
    found = []
    for device in "cuda", "cpu":
        classifier = lista.SRC(alpha=0.1, contrast=True, features="eigenfaces", device=device)
        classifier.fit(on_gpu(images[:24:2]), labels[:24:2]).enroll(on_gpu(images[24::2]), 3)
        assert not classifier.recognize(on_gpu(queries)).accepted[-4:].any()
        found.append(classifier.predict_proba(on_gpu(queries[:-4])))
    np.testing.assert_allclose(*found, atol=0.01)


def test_a_state_dict_moves_between_devices():
    x, atoms = map(on_gpu, gaussian(300, 70, 20))
    trained = lista.train_encoder(x, atoms, 0.1, arch="lfista", steps=20)
    fresh = ARCHITECTURES["lfista"](atoms.cpu(), 0.5)
    fresh.load_state_dict(trained.state_dict())
    torch.testing.assert_close(fresh(x.cpu()), trained(x).cpu(), atol=1e-4, rtol=1e-3)
