""".npy, .npz and MATLAB files. Nothing in them is ever unpickled."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lista import checks
from lista.data.archives import MAX_MEMBER_BYTES, open_zip
from lista.data.dataset import Dataset, Layout, Reading
from lista.data.disk import chunks, mapped_rows, spool
from lista.errors import InputError

EXTENSIONS = {".npy", ".npz", ".mat"}


class _MatlabHdf5:
    """A variable of a version 7.3 file, whose axes HDF5 holds in reverse."""

    def __init__(self, stored: Any) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape[::-1], stored.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        whole = (slice(None),) * (len(self.shape) - len(index))
        return self.stored[(*index, *whole)[::-1]].T


def _hdf5_variables(file: Any) -> dict[str, Any]:
    import h5py

    def text(stored: Any) -> str:
        return stored[()].astype("<u2").tobytes().decode("utf-16-le")

    variables: dict[str, Any] = {}
    for name in file:
        # Links and external storage would let a file read other files.
        if not isinstance(file.get(name, getlink=True), h5py.HardLink):
            continue
        stored = file[name]
        if not isinstance(stored, h5py.Dataset) or stored.external or stored.is_virtual:
            continue
        if h5py.check_ref_dtype(stored.dtype):
            cells = [file[cell] for cell in stored[()].ravel()]
            if all(
                cell.attrs.get("MATLAB_class") == b"char" and not cell.external for cell in cells
            ):
                variables[name] = np.array([text(cell) for cell in cells])
        elif stored.attrs.get("MATLAB_class") != b"char":
            variables[name] = _MatlabHdf5(stored)
    return variables


def _old_matlab_variables(path: Path) -> dict[str, Any]:
    import scipy.io

    for name, shape, _ in scipy.io.whosmat(path):
        if math.prod(shape) > MAX_MEMBER_BYTES // 8:
            raise InputError(
                f"{name} in {path} has over {MAX_MEMBER_BYTES // 8:,} entries; save it with -v7.3"
            )
    variables = {}
    for name, value in scipy.io.loadmat(path).items():
        value = value.toarray() if hasattr(value, "toarray") else value
        if isinstance(value, np.ndarray) and value.dtype.kind == "O":  # a cell array
            cells = list(value.ravel())
            if all(getattr(cell, "size", 0) == 1 and cell.dtype.kind == "U" for cell in cells):
                variables[name] = np.array([cell.item() for cell in cells])
        elif isinstance(value, np.ndarray) and value.dtype.kind != "V":
            variables[name] = np.char.rstrip(value) if value.dtype.kind == "U" else value
    return variables


@contextmanager
def _variables(path: Path) -> Iterator[dict[str, Any]]:
    import h5py

    try:
        if path.suffix.lower() == ".npy":
            yield {path.stem: np.lib.format.open_memmap(path, "r")}
        elif path.suffix.lower() == ".npz":
            open_zip(path).close()
            with np.load(path, allow_pickle=False) as file:
                if {"indptr", "indices"} <= set(file):
                    raise InputError(f"{path} holds a sparse matrix; save it dense")
                yield dict(file)
        elif h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                yield _hdf5_variables(file)
        else:
            yield _old_matlab_variables(path)
    except InputError:
        raise
    except Exception as error:  # the readers raise many kinds
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"{path} is damaged, or holds more than plain arrays: {error}") from None


def _choose(path: Path, variables: dict[str, Any], fits: list[str], given: Any, option: str) -> str:
    if given is None and len(fits) == 1:
        return fits[0]
    if given in variables:
        return given
    listed = ", ".join(
        f"{name} {variables[name].shape}" for name in (given is None and fits or variables)
    )
    raise InputError(f"{path}: choose with data.{option}= among: {listed or 'nothing usable'}")


def _sample_axis(
    path: Path, shape: tuple[int, ...], reading: Reading, n_labels: int | None, width: int | None
) -> int:
    """0 or -1. NumPy's samples are rows; MATLAB users store them either way."""
    if reading.samples is not None:
        return -("rows", "columns").index(
            checks.choice(reading.samples, "samples", ("rows", "columns"))
        )
    axes = [
        axis
        for axis in (0, -1)
        if n_labels in (None, shape[axis]) and width in (None, math.prod(shape) // shape[axis])
    ]
    if len(axes) == 1:
        return axes[0]
    if path.suffix.lower() != ".mat" or not axes:
        return 0
    raise InputError(
        f"{path} has the shape {shape}, and either axis could count the samples: "
        "pass data.samples=rows or data.samples=columns"
    )


def _labels(
    path: Path, variables: dict[str, Any], name: str, reading: Reading
) -> np.ndarray | None:
    shape = variables[name].shape
    if isinstance(reading.labels, str) and reading.labels.lower().endswith(".npy"):
        with _variables(Path(reading.labels)) as others:
            return np.array(*others.values()).squeeze()
    vectors = [
        other
        for other, value in variables.items()
        if other != name and 1 < math.prod(value.shape) == max(value.shape) in (shape[0], shape[-1])
    ]
    if reading.unlabelled or (reading.labels is None and not vectors):
        return None
    chosen = _choose(path, variables, vectors, reading.labels, "labels")
    labels = np.array(variables[chosen][()]).squeeze()
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise InputError(
                f"{chosen} in {path} is not made of class numbers: pass data.labels=none"
            )
        return labels.astype(np.int64)
    return labels.astype(str) if labels.dtype.kind == "S" else labels


def read_array(path: Path, reading: Reading, width: int | None, scratch: Path | None) -> Dataset:
    """`width` is the length of a row, where a model has fixed it; labels are then left unread."""
    matlab = path.suffix.lower() == ".mat"
    with _variables(path) as variables:
        numeric = [name for name, value in variables.items() if value.dtype.kind in "fiubcV"]
        fits = [name for name in numeric if sum(side > 1 for side in variables[name].shape) > 1]
        name = _choose(path, variables, fits or numeric, reading.variable, "variable")
        stored = variables[name]
        if len(stored.shape) == 1:
            stored = variables[name] = stored[None]
        if not stored.shape or 0 in stored.shape:
            raise InputError(
                f"{name} in {path} is empty or a single number: its shape is {stored.shape}"
            )
        if stored.dtype.kind not in "fiub":
            raise InputError(f"{name} in {path} must hold real numbers, not {stored.dtype}")
        labels = _labels(path, variables, name, reading) if width is None else None
        axis = _sample_axis(
            path, stored.shape, reading, None if labels is None else labels.size, width
        )
        n_rows, sample = stored.shape[axis], stored.shape[1:] if axis == 0 else stored.shape[:-1]
        if labels is not None and labels.shape != (n_rows,):
            raise InputError(f"{path} has {n_rows} samples, but labels of the shape {labels.shape}")

        def part(rows: slice) -> np.ndarray:
            values = stored[(rows,)] if axis == 0 else stored[(*[slice(None)] * len(sample), rows)]
            return np.moveaxis(values, axis, 0).reshape(-1, math.prod(sample))

        if isinstance(stored, np.memmap) and axis == 0:
            signals = mapped_rows(stored)
        else:
            signals = spool(map(part, chunks(n_rows, math.prod(sample))), scratch)
    return Dataset(signals, labels, layout=_layout(sample, reading.image_size, matlab))


def _layout(sample: tuple[int, ...], image_size: list[int] | None, matlab: bool) -> Layout:
    """Rows are taken for images where they are matrices, or flat with a square length."""
    if len(sample) == 2:
        return Layout(image_size=list(sample))
    side = math.isqrt(width := math.prod(sample))
    if image_size is not None and (len(image_size) != 2 or math.prod(image_size) != width):
        raise InputError(f"data.image_size={image_size} does not fit rows of {width} values")
    if image_size is None and (len(sample) > 1 or side * side != width or side < 4):
        return Layout()
    return Layout(image_size=image_size or [side, side], column_major=matlab)
