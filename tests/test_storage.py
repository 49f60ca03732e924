import errno
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import lista
from lista._core import storage
from lista.encoders import ARCHITECTURES

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture
def saved(tmp_path):
    ARCHITECTURES["lista"](np.eye(3), 0.1).save(tmp_path / "encoder.safetensors")
    return tmp_path / "encoder.safetensors"


@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_files_of_every_released_format_open_whole(version):
    expected = np.load(FORMATS / f"version{version}" / "expected.npz")
    files = sorted((FORMATS / f"version{version}").glob("*.safetensors"))
    assert {file.stem for file in files} == set(expected) - {"x"}
    for file in files:
        if file.stem.startswith("src"):
            found = lista.load_classifier(file, "cpu").decision_function(expected["x"])
        elif file.stem == "denoiser":
            found = lista.load_denoiser(file)(expected["x"])
        else:
            found = lista.load_encoder(file)(expected["x"]).detach()
        np.testing.assert_allclose(
            found, expected[file.stem], rtol=1e-4, atol=2e-3, err_msg=file.name
        )


def test_truncated_damaged_and_foreign_files(saved):
    content = saved.read_bytes()
    for bad, message in (
        (content[:-9], "truncated"),
        (b"", "truncated"),
        (content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (safetensors.torch.save({"weight": torch.ones(2)}), "lista did not write it"),
        (content.replace(b'"format_version":"3"', b'"format_version":"9"'), "upgrade lista"),
    ):
        saved.write_bytes(bad)
        with pytest.raises(lista.InputError, match=message):
            lista.load_encoder(saved)


def test_the_wrong_kind_or_no_file(saved):
    with pytest.raises(lista.InputError, match="kind encoder, not classifier"):
        lista.load_classifier(saved)
    with pytest.raises(FileNotFoundError, match="no encoder file"):
        lista.load_encoder(saved.with_name("other"))


def test_weights_that_do_not_fit_never_reach_a_kernel(saved):
    description, tensors = lista.load_encoder(saved).describe()
    storage.save(saved, "encoder", description, tensors | {"network.S": torch.ones(2, 2)})
    with pytest.raises(lista.InputError, match="do not fit"):
        lista.load_encoder(saved)


def test_a_full_disk_leaves_the_last_good_file(saved, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    content = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="cannot write .*encoder.safetensors: No space"):
        ARCHITECTURES["admm"](np.eye(3), 0.1).save(saved)
    assert saved.read_bytes() == content and list(saved.parent.iterdir()) == [saved]


def test_a_classifier_whose_labels_a_file_cannot_hold_is_not_saved(tmp_path):
    classifier = lista.SRC(alpha=0.1).fit(np.eye(2), ["a", "b"])
    classifier.classes_ = np.array([b"a", b"b"])
    with pytest.raises(lista.InputError, match="was not saved"):
        classifier.save(tmp_path / "src.safetensors")
    assert not list(tmp_path.iterdir())
