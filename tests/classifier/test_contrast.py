import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import lista
from lista.encoders.contrast import BLACK, BLUR, GAIN, Contrast
from tests.helpers import faces

SHAPE = 24, 20
GENERATOR = np.random.default_rng(0)


def test_it_is_the_tanh_of_a_logarithm_less_its_blur():
    image = GENERATOR.random(SHAPE)
    logs = np.log(image + BLACK * image.mean())
    blurred, weights = (
        gaussian_filter(part, BLUR, mode="constant", truncate=7) for part in (logs, 0 * logs + 1)
    )
    detail = logs - blurred / weights
    for scale in 1e-30, 1, 255, 1e100:
        found = Contrast.for_images(SHAPE)(torch.tensor(scale * image).flatten())
        expected = np.tanh(GAIN * detail / np.abs(detail).mean())
        np.testing.assert_allclose(found.view(SHAPE), expected, atol=1e-4)


def test_a_flat_image_has_no_detail():
    flat = torch.tensor([[0.0], [0.3], [-2.0], [255.0]]).expand(4, 96 * 84)
    assert not Contrast.for_images((96, 84))(flat).any()


def test_it_is_chosen_for_shadows():
    looks = 0.8 + 0.2 * GENERATOR.random((8, 1, *SHAPE))
    light = np.exp(12 * gaussian_filter(GENERATOR.normal(size=(8, 12, *SHAPE)), (0, 0, 5, 5)))
    images, labels = (looks * light).reshape(-1, *SHAPE), np.arange(8).repeat(12)
    chosen, plain = (lista.SRC(contrast=c).fit(images[::2], labels[::2]) for c in (None, False))
    assert chosen.contrast_ and not plain.contrast_
    assert chosen.score(images[1::2], labels[1::2]) > plain.score(images[1::2], labels[1::2]) + 0.2


def test_it_is_not_chosen_where_the_classes_differ_in_their_broad_shapes():
    looks = np.exp(8 * gaussian_filter(GENERATOR.normal(size=(8, 1, *SHAPE)), (0, 0, 5, 5)))
    images = (looks * (1 + GENERATOR.random((8, 12, *SHAPE)))).reshape(-1, *SHAPE)
    assert not lista.SRC().fit(images, np.arange(8).repeat(12)).contrast_


def test_the_encoder_takes_it_along(tmp_path):
    images, labels = faces()
    encoder = lista.SRC("learned", contrast=True, steps=0).fit(images, labels).encoder_
    encoder.save(tmp_path / "encoder.safetensors")
    rows = images.reshape(72, -1)
    codes = lista.load_encoder(tmp_path / "encoder.safetensors")(rows)
    assert codes.equal(encoder(rows)) and (labels[codes.argmax(1)] == labels).all()


def test_it_needs_images():
    with pytest.raises(lista.InputError, match="contrast needs image_shape"):
        lista.SRC(contrast=True).fit(GENERATOR.random((8, 30)), np.arange(8) % 2)
