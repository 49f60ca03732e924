"""Any torch code can be an encoder. Only code that the kernels can run exactly goes to them."""

import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES, Encoder
from tests.helpers import gaussian

X, ATOMS = (torch.tensor(part).float() for part in gaussian(300))


def top_k(layers, x, weights):
    drive = x @ weights["W"]
    return drive * (drive.abs() >= drive.abs().topk(8).values[:, -1:])


def doubled(layers, x, weights):
    return layers.linear(x, weights["W"]) * 2


def four_terms(layers, x, weights):
    return layers.mix(*[(0.1, layers.linear(x, weights["W"]))] * 4)


def shuffled(layers, x, weights):
    return layers.linear(x, weights["W"][:, weights["order"]])


def dead_end(layers, x, weights):
    codes = layers.linear(x, weights["W"])
    layers.mix((3, codes))
    return codes


@pytest.fixture(params=[top_k, doubled, four_terms, shuffled, dead_end])
def code(request):
    class Own(Encoder):
        arch, fixed = "own", ("order",)

        @staticmethod
        def start(problem, depth):
            return {"W": problem.dictionary.T, "order": torch.arange(len(problem.dictionary))}

        @staticmethod
        def unroll(layers, x, weights, depth):
            return request.param(layers, x, weights)

    yield request.param
    del ARCHITECTURES["own"]


def test_it_trains_saves_and_loads(code, tmp_path):
    optimal = lista.solve(X, ATOMS, 0.1).codes
    first, trained = (lista.train_encoder(X, ATOMS, 0.1, arch="own", steps=n) for n in (0, None))
    assert (trained(X) - optimal).norm() < 0.9 * (first(X) - optimal).norm()
    trained.save(tmp_path / "own.safetensors")
    with torch.no_grad():
        loaded = lista.load_encoder(tmp_path / "own.safetensors")(X)
    assert loaded.equal(trained.train()(X))


@pytest.mark.parametrize("code", [top_k], indirect=True)
def test_it_can_code_for_the_classifier(code):
    labels = (X @ ATOMS[:3].T).argmax(1).numpy()
    classifier = lista.SRC("learned", arch="own", steps=2, device="cpu").fit(X, labels)
    assert (classifier.encoder_(X) != 0).sum(1).max() == 8
