"""From codes back to the user's own space."""

import numpy as np
import pytest
import torch

import lista
from lista.encoders import LISTA
from lista.encoders.preprocessing import NORMS, Preprocessing


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("projects", [False, True])
def test_decoding_undoes_the_preprocessing(norm, center, projects):
    generator = np.random.default_rng(0)
    atoms = np.linalg.qr(generator.standard_normal((5, 5)))[0]
    projection = torch.tensor(generator.standard_normal((9, 5))) if projects else None
    x = torch.tensor(3 + 100 * generator.standard_normal((2, 4, 5)))
    x = x @ projection.T if projects else x  # rows of which the projection loses nothing
    encoder = LISTA(atoms, alpha=1e-7, signal_scale=1.0)
    encoder.preprocessing = Preprocessing(x.shape[-1], projection, center, norm)
    codes = encoder(x)
    assert torch.allclose(encoder.decode(codes, like=x), x, atol=1e-2)
    assert torch.allclose(encoder(encoder.decode(codes)), codes, atol=1e-2)


def test_decoding_follows_an_edit_of_the_projection():
    encoder, codes = LISTA(np.eye(2), 1.0), torch.ones(1, 2, requires_grad=True)
    encoder.preprocessing = Preprocessing(3, torch.eye(3, 2))
    with torch.inference_mode():
        assert encoder.decode(codes).tolist() == [[1, 1, 0]]
    encoder.decode(codes).sum().backward()
    encoder.preprocessing.projection.data *= 2
    assert encoder.decode(codes).tolist() == [[0.5, 0.5, 0]]


def test_decoding_refuses_the_wrong_shapes():
    encoder = LISTA(np.ones((3, 2)), 1.0)
    with pytest.raises(lista.InputError, match=r"\(\.\.\., 3\)"):
        encoder.decode(np.ones((4, 2)))
    with pytest.raises(lista.InputError, match="like must"):
        encoder.decode(np.ones((4, 3)), like=np.ones((5, 2)))
