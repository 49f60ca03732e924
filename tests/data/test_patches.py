"""`to_patches` and `from_patches`, against scikit-learn and plain loops."""

import itertools

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

import lista


def test_they_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    image = generator.random((9, 11, 3))
    theirs = extract_patches_2d(image, (4, 3))
    ours = lista.to_patches(image.transpose(2, 0, 1), (4, 3))
    assert np.array_equal(ours, theirs.transpose(0, 3, 1, 2).reshape(len(theirs), -1))
    changed = generator.random(theirs.shape)
    rows = changed.transpose(0, 3, 1, 2).reshape(len(theirs), -1)
    rebuilt = lista.from_patches(rows, (3, 9, 11), (4, 3)).permute(1, 2, 0)
    assert np.allclose(rebuilt, reconstruct_from_patches_2d(changed, image.shape))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("shape", "tops", "lefts"),
    [((4, 4), [0], [0]), ((2, 10, 5), [0, 3, 6], [0, 1]), ((2, 3, 8, 9), [0, 3, 4], [0, 3, 5])],
)
def test_a_stride_still_covers_every_pixel(shape, tops, lefts, device):
    image = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device)
    patches = lista.to_patches(image.requires_grad_(), 4, stride=3)
    for number, (top, left) in enumerate(itertools.product(tops, lefts)):
        part = image[..., top : top + 4, left : left + 4]
        assert patches[..., number, :].ravel().equal(part.ravel())
    rebuilt = lista.from_patches(patches, shape, 4, stride=3)
    torch.testing.assert_close(rebuilt, image)
    torch.testing.assert_close(torch.autograd.grad(rebuilt.sum(), image)[0], torch.ones_like(image))


def test_a_large_image_gives_the_same_patches():
    image = np.random.default_rng(0).random((400, 400))
    assert np.array_equal(
        lista.to_patches(image, 4), extract_patches_2d(image, (4, 4)).reshape(-1, 16)
    )


def test_masks_and_bytes_keep_their_type_and_do_not_overflow():
    assert lista.to_patches(np.eye(3, dtype=bool), 2).dtype is torch.bool
    patches = lista.to_patches(np.full((9, 9), 255, np.uint8), 4)
    assert patches.dtype is torch.uint8 and (lista.from_patches(patches, (9, 9), 4) == 255).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: lista.to_patches(np.ones((9, 9, 3)), 4), "C, H, W"),
        (lambda: lista.to_patches(np.ones((9, 9)), 2, 3), "gaps"),
        (lambda: lista.to_patches(np.ones((9, 9)), 2.5), "whole number"),
        (lambda: lista.from_patches(np.ones((4, 4)), (9, 9), 2), r"\(64, 4\)"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(lista.InputError, match=cause):
        call()
