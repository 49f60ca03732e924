import h5py
import numpy as np
import pytest
import scipy.io

from lista import InputError
from lista.data import disk
from lista.data.dataset import Reading
from lista.data.files import read_files

ROWS, LABELS = np.random.default_rng(0).random((7, 5)), np.array([1, 1, 2, 2, 3, 3, 3])


def save_hdf5(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = np.atleast_2d(value).T.astype(float)


@pytest.mark.parametrize("rows", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f8"), ROWS[:, None]])
def test_npy(rows, tmp_path):
    np.save(tmp_path / "x.npy", rows)
    np.save(tmp_path / "y.npy", LABELS)
    dataset = read_files(tmp_path / "x.npy", Reading(labels=str(tmp_path / "y.npy")))
    np.testing.assert_equal((dataset.signals[:], dataset.labels), (ROWS, LABELS))


@pytest.mark.parametrize("rows", [ROWS, ROWS.T])
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npz", lambda path, found: np.savez(path, **found)),
        ("a.mat", scipy.io.savemat),
        ("A.MAT", save_hdf5),
    ],
)
def test_labels_settle_the_orientation(name, save, rows, tmp_path):
    save(tmp_path / name, {"fea": rows, "gnd": LABELS})
    dataset = read_files(tmp_path / name)
    np.testing.assert_equal((dataset.signals[:], dataset.labels), (ROWS, LABELS))


def test_ambiguity_names_the_choices(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"train": ROWS, "test": ROWS.T})
    with pytest.raises(InputError, match=r"data.variable= among: train \(7, 5\), test \(5, 7\)"):
        read_files(path)
    with pytest.raises(InputError, match="data.samples=rows or data.samples=columns"):
        read_files(path, Reading(variable="test"))
    np.testing.assert_equal(
        read_files(path, Reading(variable="test", samples="columns")).signals[:], ROWS
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([{}, {}]), "more than plain arrays"),
        (ROWS * 1j, "real numbers"),
        (ROWS * np.nan, "NaN"),
        (ROWS[:0], "empty"),
    ],
)
def test_unusable_arrays(value, message, tmp_path):
    np.save(tmp_path / "x.npy", value)
    with pytest.raises(InputError, match=message):
        read_files(tmp_path / "x.npy")


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.mat"])
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"not what it says")
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read_files(tmp_path / name)


def test_scattered_rows_come_back_in_the_order_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "WINDOW_BYTES", 80)
    np.save(tmp_path / "x.npy", ROWS)
    signals = read_files(tmp_path / "x.npy").signals
    for rows in [0, 1, 4, 6], [6, 0, 0, 3], []:
        np.testing.assert_equal(signals[np.array(rows, int)], ROWS[rows])
