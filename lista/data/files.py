"""Read a user's file or folder, whatever its kind."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from lista import checks
from lista.atomic import PathLike
from lista.data import arrays, images, pixels, tables
from lista.data.columns import LABELS, VALUES, Columns, as_classes
from lista.data.dataset import Dataset, Layout, Reading, printable
from lista.data.disk import chunks, transposed
from lista.data.folders import read_images
from lista.errors import InputError

_MATRIX = "labels", "drop", "keep", "incomplete", "samples", "image_size", "pixel_scale"
OPTIONS = {
    "arrays": (*_MATRIX, "variable"),
    "tables": (*_MATRIX, "header", "skip", "delimiter", "decimal", "encoding"),
    "images": ("labels", "image_size", "pixel_scale"),
}
# No file shows these, so a model repeats them. Its other answers serve where a file is in doubt.
REPEATED = {
    "arrays": ("incomplete",),
    "tables": ("incomplete", "samples", "skip", "delimiter", "encoding"),
    "images": ("pixel_scale", "exclude", "encoding"),
}


def existing(path: PathLike | None, option: str) -> Path:
    if path is None:
        raise InputError(f"{option} is needed: pass {option}=PATH")
    if not (found := Path(path).expanduser()).exists():
        raise InputError(f"{option}: there is no file or folder at {path}")
    return found


def read_files(
    path: PathLike,
    reading: Reading | None = None,
    *,
    layout: Layout | None = None,
    width: int | None = None,
    scratch: Path | None = None,
) -> Dataset:
    """(n, width) rows that stay on disk, every entry finite, with their labels if they have any.

    For example, `read_files("wine.data", Reading(labels=0)).signals[:10]`.

    Args:
        layout, width: A model's, to read the file as its training data was read.
        scratch: The folder for the temporary file that holds decoded rows.
    """
    path = existing(path, "path")
    try:
        dataset = _read(path, reading or Reading(), layout, width, scratch)
    except InputError as error:
        named = str(error) if str(error).startswith(str(path)) else f"{path}: {error}"
        raise InputError(printable(named)) from None
    dataset.notes = list(map(printable, dataset.notes))
    return dataset


def _kind(path: Path) -> str:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix == ".zip" or images.on_disk(path, path.name).is_image():
        return "images"
    if suffix not in (known := arrays.EXTENSIONS | tables.EXTENSIONS):
        raise InputError(f"{path} is not an image, a folder or: .zip {' '.join(sorted(known))}")
    return "arrays" if suffix in arrays.EXTENSIONS else "tables"


def _read(
    path: Path, reading: Reading, layout: Layout | None, width: int | None, scratch: Path | None
) -> Dataset:
    kind, zipped = _kind(path), path.suffix.lower() == ".zip"
    walked = ["exclude"] * (zipped or path.is_dir()) + ["encoding"] * zipped
    reading.allow(f"this kind of {'folder' if path.is_dir() else 'file'}", *OPTIONS[kind], *walked)
    checks.choice(reading.incomplete or "refuse", "data.incomplete", ("drop", "refuse"))
    if reading.pixel_scale is not None:
        checks.number(reading.pixel_scale, "data.pixel_scale")
    model = Layout(**layout or {})
    if "reading" in model:
        trained = model["reading"] = model["reading"] if model["reading"]["kind"] == kind else {}
        repeated = {name: trained[name] for name in REPEATED[kind] if name in trained}
        reading = Reading(**repeated | reading.given())
    elif kind == "images" and layout is not None and "pixel_scale" not in layout:
        reading = dataclasses.replace(reading, pixel_scale=reading.pixel_scale or images.AS_STORED)
    layout = None if layout is None else model

    if kind == "images":
        dataset = read_images(path, reading, layout, scratch)
    elif kind == "arrays":
        dataset = arrays.read_array(path, reading, model, width, scratch)
        in_column = reading.unlabelled or not isinstance(reading.labels, str)
        _pick_columns(dataset, reading, model, width, in_column)
    elif checks.choice(reading.samples or "rows", "data.samples", ("rows", "columns")) == "rows":
        dataset = tables.read_table(path, reading, layout, width, scratch)
    else:
        dataset = _read_turned(path, reading, model, width, scratch)
    if reading.label_file and kind != "arrays":
        dataset.labels = arrays.read_labels(reading.label_file, [(len(dataset.signals),)])
    if width is not None and (found := dataset.signals.shape[1]) != width:
        raise InputError(
            f"{path} has rows of {found} values, but the model takes {width}: "
            "choose its values with data.drop=, data.keep= or data.samples="
        )
    if kind == "arrays" or reading.incomplete == "drop":
        _complete_rows(dataset, reading)
    if layout is not None:
        pixels.match(dataset, reading, layout, decoded=kind == "images")
    elif kind != "images":
        pixels.describe(dataset, reading)
    given = {
        k: v
        for k, v in reading.given().items()
        if k in (*REPEATED[kind], "header", "decimal", "drop", "keep")
    }
    dataset.layout["reading"] = given | dataset.layout.get("reading", {}) | {"kind": kind}
    return dataset


def _read_turned(
    path: Path, reading: Reading, model: Layout, width: int | None, scratch: Path | None
) -> Dataset:
    """A table with a sample in each column. data.drop names columns, and data.labels a row."""
    trained = model.get("reading", {})
    answers: dict[str, Any] = {
        k: trained[k] for k in ("header", "decimal", "drop", "keep") if k in trained
    }
    answers |= reading.given() | {"labels": "none"}
    table = tables.read_table(path, Reading(**answers), None, None, scratch)
    dataset = Dataset(transposed(table.signals, scratch), None, table.layout.get("columns"))
    _pick_columns(dataset, dataclasses.replace(reading, drop=None, keep=None), model, width, True)
    dataset.notes = [
        *table.notes,
        "Each column of values: a sample",
        *(n.replace("Column", "Row") for n in dataset.notes),
    ]
    return dataset


def _pick_columns(
    dataset: Dataset, reading: Reading, model: Layout, width: int | None, in_column: bool
) -> None:
    """Take a matrix's labels and values from its columns."""
    signals = dataset.signals
    names = list(map(str, range(signals.shape[1])))
    columns = Columns(names, reading if in_column else dataclasses.replace(reading, labels=None))
    columns.repeat(model)
    columns.settle(columns.having(None), VALUES)
    if not (used := columns.having(VALUES)):
        raise InputError("data.drop= and data.labels= leave no column of values")
    if chosen := columns.having(LABELS):
        cells = np.concatenate([signals[rows][:, chosen] for rows in chunks(*signals.shape)])
        known = ~np.isnan(cells).any(1)
        if (classes := as_classes(cells[known] if chosen[1:] else cells[known, 0])) is None:
            raise InputError(f"data.labels={reading.labels} must hold class numbers or be one-hot")
        dataset.labels = np.zeros(len(cells), classes.dtype)
        dataset.labels[known] = classes

    def read(rows: slice | np.ndarray) -> np.ndarray:
        part = signals[rows]
        lacking = np.isnan(part[:, chosen]).any(1, keepdims=True)
        return np.where(lacking, np.nan, part[:, used]) if lacking.any() else part[:, used]

    if len(used) < len(names):
        dataset.signals = checks.LazyRows(read, len(signals))
        dataset.layout.pop("image_size", None)
        columns.record(dataset)
    if width is None and "image_size" not in dataset.layout:
        columns.question(dataset.signals, dataset.labels is not None, table=False)


def _complete_rows(dataset: Dataset, reading: Reading) -> None:
    signals = dataset.signals
    complete = np.concatenate([np.isfinite(signals[r]).all(1) for r in chunks(*signals.shape)])
    if complete.all():
        return
    if reading.incomplete != "drop" or not complete.any():
        column = np.isfinite(signals[np.array([row := complete.argmin()])]).argmin()
        raise InputError(
            f"row {row}, column {column} holds NaN or infinity: leave out columns with data.drop=, "
            "or rows, if some are complete, with data.incomplete=drop"
        )
    kept, lost = np.flatnonzero(complete), np.flatnonzero(~complete)
    dataset.signals = checks.LazyRows(lambda rows: signals[kept[rows]], len(kept))
    dataset.labels = None if dataset.labels is None else dataset.labels[kept]
    dataset.names = [dataset.names[row] if dataset.names else str(row) for row in kept]
    listed = ", ".join(map(str, lost[:8])) + ", ..." * (len(lost) > 8)
    dataset.notes.append(f"Rows {listed} ({len(lost):,}, from 0): left out, being incomplete")
