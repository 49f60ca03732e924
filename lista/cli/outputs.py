"""Files that the commands write, a chunk at a time and atomically."""

import csv
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from lista._core.atomic import atomic_path
from lista._core.errors import InputError
from lista._core.sparse_rows import SparseRows

_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)
# A spreadsheet may split a line at any of these, whatever its quotes say.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-+=@＝＋－＠])")


def new_file(
    path: str | Path | None, option: str, suffixes: Collection[str], overwrite: bool
) -> Path:
    if path is None:
        raise InputError(
            f"{option} is needed: pass {option}=FILE, ending in {' or '.join(suffixes)}"
        )
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise InputError(
            f"{option} must be a file that ends in {' or '.join(suffixes)}, not {path}"
        )
    if file.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another name, or pass overwrite=true")
    return file


def as_text(cell: Any) -> Any:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    return _FORMULA_START.sub(r"\1'", cell)


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], texts: Iterable[Any]
) -> None:
    """`texts` are the names to come: Excel reads them as UTF-8 only after a byte-order mark."""
    encoding = "utf-8" if all(str(text).isascii() for text in texts) else "utf-8-sig"
    with atomic_path(path) as temporary, temporary.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


def _write_header(file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def write_dense(
    path: Path, parts: Iterable[np.ndarray], shape: tuple[int, int], dtype: Any
) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        _write_header(file, shape, dtype)
        for part in parts:
            file.write(np.ascontiguousarray(part, dtype).data)


def write_sparse(
    path: Path, parts: Iterable[np.ndarray], shape: tuple[int, int], dtype: Any
) -> None:
    """A CSR matrix, as `scipy.sparse.load_npz` reads it."""
    types = {"data": dtype, "indices": np.int32, "indptr": np.int64}
    with atomic_path(path) as temporary, ExitStack() as stack:
        files = {
            name: stack.enter_context(tempfile.TemporaryFile(dir=temporary.parent))
            for name in types
        }
        files["indptr"].write(bytes(8))
        total = 0
        for counts, columns, values in map(SparseRows.pack, parts):
            for name, array in zip(types, (values, columns, total + counts.cumsum()), strict=True):
                files[name].write(array.astype(types[name]).data)
            total += len(values)
        with zipfile.ZipFile(temporary, "w") as archive:
            for name, file in files.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_header(
                        member, (shape[0] + 1 if name == "indptr" else total,), types[name]
                    )
                    file.seek(0)
                    shutil.copyfileobj(file, member, 2**20)
            for name, value in ("format", b"csr"), ("shape", shape):
                with archive.open(f"{name}.npy", "w") as member:
                    np.lib.format.write_array(member, np.array(value))
