import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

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


@pytest.mark.parametrize("levels", [2, 5, 256])
def test_whole_numbers_that_are_all_alike_are_values(levels, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(levels, size=(300, 10)))
    assert read_files(tmp_path / "x.npy").summary() == "300 rows of 10 values, no labels"


def test_a_gap_is_named_by_its_column_in_the_file(tmp_path):
    np.save(tmp_path / "x.npy", ROWS * [np.nan, 1, 1, np.nan, 1])
    with pytest.raises(InputError, match="row 0, column 3 holds NaN"):
        read_files(tmp_path / "x.npy", Reading(drop=0))


def test_scattered_rows_come_back_in_the_order_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "WINDOW_BYTES", 80)
    np.save(tmp_path / "x.npy", ROWS)
    signals = read_files(tmp_path / "x.npy").signals
    for rows in [0, 1, 4, 6], [6, 0, 0, 3], []:
        np.testing.assert_equal(signals[np.array(rows, int)], ROWS[rows])


X, CLASSES = np.random.default_rng(1).random((12, 9)), np.arange(12) % 3


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"data": {"X": X, "y": CLASSES, "more": {"note": "text"}}}, {}),
        ({"X": scipy.sparse.csc_array(X.T), "subject": CLASSES}, {}),
        ({"X": X, "Y": np.eye(3)[CLASSES]}, {}),
        ({"X": X.T, "hot": np.eye(3)[CLASSES].T}, {"labels": "hot"}),
        ({"X": X, "gnd": CLASSES, "bands": np.arange(9), "fold": np.arange(12) % 2}, {}),
        ({"X": np.c_[CLASSES, X]}, {"samples": "rows", "labels": 0}),
        ({"X": np.c_[X, np.eye(3)[CLASSES]].T}, {"samples": "columns", "labels": [9, 10, 11]}),
        ({"X": X.reshape(3, 4, 9), "gt": CLASSES.reshape(3, 4)}, {"variable": "X"}),
        (
            {"X": np.r_[np.c_[X, CLASSES], [[np.nan] * 10]]},
            {"samples": "rows", "labels": -1, "incomplete": "drop"},
        ),
    ],
)
def test_matlab_layouts_are_read_and_repeated(variables, options, tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", variables)
    trained = read_files(path, Reading(**options))
    again = read_files(path, layout=trained.layout, width=9)
    np.testing.assert_equal((trained.signals[:], trained.labels, again.signals[:]), (X, CLASSES, X))


def test_structs_sparse_matrices_and_text_in_version_7_3(tmp_path):
    sparse, names = scipy.sparse.csc_array(X), [["Al ", "Zoë", "Bo "][i] for i in CLASSES]
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["s/X/data"], file["s/X/ir"] = sparse.data, sparse.indices.astype("u8")
        file["s/X/jc"] = sparse.indptr.astype("u8")
        file["s/X"].attrs["MATLAB_sparse"] = np.uint64(12)
        file["s/who"] = np.array([list(map(ord, name)) for name in names], "u2").T
        file["s/who"].attrs["MATLAB_class"] = np.bytes_("char")
    dataset = read_files(path)
    np.testing.assert_equal((dataset.signals[:], dataset.labels), (X, np.char.strip(names)))


@pytest.mark.parametrize("bands", [np.arange(4, 13), np.linspace(0.4, 2.5, 9)])
def test_band_numbers_are_not_labels(bands, tmp_path):
    np.savez(tmp_path / "a.npz", spectra=X, bands=bands)
    dataset = read_files(tmp_path / "a.npz")
    assert dataset.summary() == "12 rows of 9 values, no labels"
    assert dataset.notes[-1] == "bands: not used"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"x": X, "good": np.arange(9) % 4 > 0}, "data.labels=good or data.labels=none"),
        ({"x": X, "band_labels": list("abcdefghi")}, "data.labels=none"),
        ({"x": X, "y": X[:, 0]}, "data.labels=none"),
        ({"x": np.c_[X, CLASSES]}, "data.labels=9"),
        ({"x": np.c_[(X * 256).astype(int), CLASSES]}, "data.labels=9"),
        ({"x": np.c_[np.arange(12), X]}, "data.drop=0"),
        ({"x": np.ones((4, 4, 7))}, "data.samples=spectra"),
    ],
)
def test_doubt_is_asked_about(variables, message, tmp_path):
    np.savez(tmp_path / "a.npz", **variables)
    with pytest.raises(InputError, match=message):
        read_files(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "option", [{"header": True}, {"encoding": "cp1252"}, {"image_size": [4, 3]}]
)
def test_no_option_is_ignored(option, tmp_path):
    np.save(tmp_path / "a.npy", X.reshape(9, 3, 4))
    with pytest.raises(InputError, match="data.{}".format(*option)):
        read_files(tmp_path / "a.npy", Reading(**option))
