"""The variables of a MATLAB file, old or version 7.3. A struct's fields are named as in data.X."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from lista._core.errors import InputError
from lista.data.archives import MAX_MEMBER_BYTES, MAX_TOTAL_BYTES

MAX_ENTRIES = MAX_MEMBER_BYTES // 8
_UNREAD = np.empty(0, object)  # stands for a cell array or an object, so that it is listed


class _Reversed:
    """A variable of a version 7.3 file, whose axes HDF5 holds in reverse."""

    def __init__(self, stored: Any) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape[::-1], stored.dtype

    def __getitem__(self, index: tuple) -> np.ndarray:
        return self.stored[index[::-1]].T


class _Sparse:
    """Made dense only where it is indexed."""

    def __init__(self, matrix: Any) -> None:
        matrix.check_format()  # SciPy's indexing trusts the indices
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def __getitem__(self, index: tuple) -> np.ndarray:
        if math.prod(self.shape) * self.dtype.itemsize > MAX_TOTAL_BYTES:
            raise InputError(f"sparse {self.shape} is over {MAX_TOTAL_BYTES:,} bytes when dense")
        return self.matrix[index or slice(None)].toarray()


def _is_inside(stored: Any) -> bool:
    return isinstance(stored, h5py.Dataset) and not stored.external and not stored.is_virtual


def _text(stored: Any) -> list[str]:
    if stored.attrs.get("MATLAB_empty"):
        return [""]
    rows = np.atleast_2d(stored[()].T).astype("<u2")
    return [row.tobytes().decode("utf-16-le").rstrip() for row in rows]


def hdf5_variables(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The name and array of each variable in an open version 7.3 file."""
    # Links and external storage would let a file read other files.
    links = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    for name, stored in ((prefix + name, group[name]) for name in links if name[0] != "#"):
        if isinstance(stored, h5py.Group) and "MATLAB_sparse" in stored.attrs:
            parts = {key: value[()].ravel() for key, value in hdf5_variables(stored)}
            shape = int(stored.attrs["MATLAB_sparse"]), len(parts["jc"]) - 1
            arrays = parts.get("data", []), parts.get("ir", []), parts["jc"]
            yield name, _Sparse(scipy.sparse.csc_array(arrays, shape))
        elif isinstance(stored, h5py.Group):
            yield from hdf5_variables(stored, f"{name}.")
        elif not _is_inside(stored) or stored.attrs.get("MATLAB_empty"):
            continue
        elif h5py.check_ref_dtype(stored.dtype):
            cells = [group.file[cell] for cell in stored[()].ravel()]
            text = all(_is_inside(c) and c.attrs.get("MATLAB_class") == b"char" for c in cells)
            yield name, np.array(["".join(_text(cell)) for cell in cells]) if text else _UNREAD
        elif stored.attrs.get("MATLAB_class") == b"char":
            yield name, np.array(_text(stored))
        else:
            yield name, _UNREAD if "MATLAB_object_decode" in stored.attrs else _Reversed(stored)


def _unpacked(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if scipy.sparse.issparse(value):
        yield name, _Sparse(value.tocsc())
    elif type(value) is not np.ndarray or (value.dtype.names and value.size != 1):
        yield name, _UNREAD
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _unpacked(f"{name}.{field}", value[field].item())
    elif value.dtype.kind != "O":
        yield name, np.char.rstrip(value) if value.dtype.kind == "U" else value
    else:
        text = all(getattr(cell, "size", 0) == 1 and cell.dtype.kind == "U" for cell in value.flat)
        yield name, np.array([cell.item() for cell in value.flat]) if text else _UNREAD


def old_variables(path: Path) -> Iterator[tuple[str, Any]]:
    """The name and array of each variable in a file older than version 7.3."""
    for name, shape, kind in scipy.io.whosmat(path):
        if math.prod(shape) > MAX_ENTRIES and kind != "sparse":
            raise InputError(f"{name} has over {MAX_ENTRIES:,} entries; save it with -v7.3")
    for name, value in scipy.io.loadmat(path, spmatrix=False).items():
        if not name.startswith("__"):
            yield from _unpacked(name, value)
