"""Rows that stay on disk."""

import mmap
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lista._core.chunks import chunks
from lista._core.conversion import LazyRows

WINDOW_BYTES = 2**25


def mapped_rows(array: np.ndarray) -> LazyRows:
    """Rows of a read-only memory map, flattened. Its pages are let go after each read."""
    mapping: Any = array
    while not isinstance(mapping, mmap.mmap):
        mapping = mapping.base
    width = int(np.prod(array.shape[1:]))
    window = max(1, WINDOW_BYTES // (width * array.itemsize))

    def read_window(rows: Any) -> np.ndarray:
        copy = np.array(array[rows], order="C", subok=False).reshape(-1, width)
        if hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)
        return copy

    def read(rows: Any) -> np.ndarray:
        if isinstance(rows, slice):
            return read_window(rows)
        # The system maps megabytes around each row, so scattered ones would map the whole file.
        ends = np.flatnonzero(np.diff(rows // window)) + 1
        return np.concatenate([read_window(part) for part in np.split(rows, ends)])

    return LazyRows(read, len(array))


def spool(parts: Iterable[np.ndarray], folder: Path | None = None) -> LazyRows:
    """Join matrices, at least one and all of one width and type, in a file that has no name."""
    with tempfile.TemporaryFile(dir=folder) as file:
        n_rows = 0
        for part in parts:
            file.write(np.ascontiguousarray(part).data)
            n_rows += len(part)
        file.flush()
        return mapped_rows(np.memmap(file, part.dtype, "r", shape=(n_rows, part.shape[1])))


def transposed(rows: LazyRows, folder: Path | None = None) -> LazyRows:
    """The columns of `rows` as rows, in a file that has no name."""
    with tempfile.TemporaryFile(dir=folder) as file:
        turned = np.memmap(file, rows.dtype, "w+", shape=rows.shape[::-1])
        for part in chunks(*rows.shape):
            turned[:, part] = rows[part].T
        turned.flush()
        return mapped_rows(np.memmap(file, rows.dtype, "r", shape=turned.shape))
