"""An encoder behaves as any torch module does."""

import copy
import pickle

import numpy as np
import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES
from tests.helpers import gaussian

X = torch.tensor(gaussian(24)[0]).float()


@pytest.fixture(params=["lista", "admm"])
def encoder(request):
    return ARCHITECTURES[request.param](gaussian()[1], 0.1, 2).eval()


def test_gradients_are_the_same_in_either_mode(encoder):
    def gradients():
        return torch.autograd.grad(encoder(X).square().sum(), list(encoder.parameters()))

    in_eval = gradients()
    encoder.train()
    torch.testing.assert_close(in_eval, gradients(), atol=1e-4, rtol=1e-3)
    assert torch.autograd.gradcheck(encoder.double(), X[:2].double().requires_grad_())


def test_no_weight_update_is_missed(encoder):
    with torch.no_grad():
        for weight in encoder.parameters():
            before = encoder(X)
            weight.data.numpy()[...] += 0.01  # torch's version counter does not see this
            assert not encoder(X).equal(before)
            torch.testing.assert_close(encoder(X), encoder.network.in_torch(X, encoder.derive()))


def test_shapes_types_and_copies(encoder):
    expected = encoder(X).detach()
    assert encoder(X.reshape(2, 3, 4, 20)).equal(expected.reshape(2, 3, 4, 50))
    assert encoder(X[3]).equal(expected[3]) and encoder(X[:0]).shape == (0, 50)
    assert pickle.loads(pickle.dumps(encoder))(X).equal(expected)
    with torch.inference_mode():
        assert encoder(X.numpy()).equal(expected)
    with torch.autocast("cpu"):
        torch.testing.assert_close(encoder(X), expected, atol=0.02, rtol=0)
    for dtype in torch.float64, torch.bfloat16:
        codes = copy.deepcopy(encoder).to(dtype)(X.to(dtype))
        torch.testing.assert_close(codes, expected.to(dtype), atol=0.03, rtol=0)
    torch.testing.assert_close(torch.vmap(encoder)(X), expected)


def test_bad_input(encoder):
    with pytest.raises(lista.InputError, match="20 features"):
        encoder(X[:, :7])
    assert encoder(torch.full((1, 20), torch.nan)).isnan().all()


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_export_and_full_graph_compilation(arch):
    encoder = ARCHITECTURES[arch](gaussian()[1], 0.1, 1).eval()
    program = torch.export.export(
        encoder, (X[:2],), dynamic_shapes=({0: torch.export.Dim("rows")},)
    )
    torch.testing.assert_close(program.module()(X), encoder(X))
    torch.compiler.reset()
    torch.testing.assert_close(
        torch.compile(encoder, fullgraph=True, backend="eager")(X), encoder(X)
    )


def test_onnx(encoder, tmp_path):
    import onnxruntime

    shapes = ({0: torch.export.Dim("rows")},)
    torch.onnx.export(encoder, (X[:2],), tmp_path / "encoder.onnx", dynamic_shapes=shapes)
    (codes,) = onnxruntime.InferenceSession(tmp_path / "encoder.onnx").run(None, {"x": X.numpy()})
    np.testing.assert_allclose(codes, encoder(X).detach(), atol=1e-5)
