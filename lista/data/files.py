"""Read a user's file or folder, whatever its kind."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lista._core import checks
from lista._core.atomic import PathLike
from lista._core.chunks import chunks
from lista._core.conversion import LazyRows
from lista._core.errors import InputError
from lista._core.images import Layout
from lista.data import arrays, images, pixels, tables
from lista.data.columns import LABELS, VALUES, Columns, as_classes
from lista.data.dataset import Dataset, Reading, printable
from lista.data.disk import transposed
from lista.data.folders import read_images

_MATRIX = "labels", "drop", "keep", "incomplete", "samples", "image_size", "pixel_scale"
OPTIONS = {
    "arrays": (*_MATRIX, "variable"),
    "tables": (*_MATRIX, "header", "skip", "delimiter", "decimal", "encoding"),
    "images": ("labels", "image_size", "pixel_scale"),
}
# No file shows these, so a model repeats them.
REPEATED = {
    "arrays": ("incomplete",),
    "tables": ("incomplete", "samples", "skip", "delimiter", "encoding"),
    "images": ("pixel_scale", "exclude", "encoding"),
}
ANSWERS = "header", "decimal", "drop", "keep"  # a model's serve only where a file is in doubt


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
    try:
        "text".encode(reading.encoding)
    except LookupError:
        raise InputError(f"data.encoding={reading.encoding} is not a text encoding") from None
    if reading.pixel_scale is not None:
        checks.number(reading.pixel_scale, "data.pixel_scale")
    model = Layout(**layout or {})
    if "reading" in model:
        trained = model["reading"] = model["reading"] if model["reading"]["kind"] == kind else {}
        repeated = {name: trained[name] for name in REPEATED[kind] if name in trained}
        reading = Reading(**repeated | reading.given())
    elif kind == "images" and layout is not None and "pixel_scale" not in layout:
        reading = replace(reading, pixel_scale=reading.pixel_scale or images.AS_STORED)
    layout = None if layout is None else model

    if kind == "images":
        dataset = read_images(path, reading, layout, scratch)
    elif kind == "arrays":
        dataset = arrays.read_array(path, reading, model, width, scratch)
    elif checks.choice(reading.samples or "rows", "data.samples", ("rows", "columns")) == "rows":
        dataset = tables.read_table(path, reading, layout, width, scratch)
    else:
        dataset = _read_turned(path, reading, model.get("reading", {}), scratch)
    if reading.label_file and kind != "arrays":
        dataset.labels = arrays.read_labels(reading.label_file, [(len(dataset.signals),)])
    if kind == "arrays":
        _pick_columns(dataset, reading, model, width, "Column")
    elif reading.samples == "columns":
        _pick_columns(dataset, replace(reading, drop=None, keep=None), model, width, "Row")
    elif reading.incomplete == "drop":
        _complete_rows(dataset, reading)
    if width is not None and (found := dataset.signals.shape[1]) != width:
        raise InputError(
            f"{path} has rows of {found} values, but the model takes {width}: "
            "choose its values with data.drop=, data.keep= or data.samples="
        )
    if layout is not None:
        pixels.match(dataset, reading, layout, decoded=kind == "images")
    elif kind != "images":
        pixels.describe(dataset, reading)
    given = {k: v for k, v in reading.given().items() if k in REPEATED[kind] + ANSWERS}
    dataset.layout["reading"] = given | dataset.layout.get("reading", {}) | {"kind": kind}
    return dataset


def _read_turned(path: Path, reading: Reading, trained: dict, scratch: Path | None) -> Dataset:
    """A table with a sample in each column. data.drop names columns, and data.labels a row."""
    answers = {k: v for k, v in trained.items() if k in ANSWERS} | reading.given()
    table = tables.read_table(path, replace(Reading(**answers), labels="none"), None, None, scratch)
    names, notes = table.layout.get("columns"), [*table.notes, "Each column of values: a sample"]
    return Dataset(transposed(table.signals, scratch), names=names, notes=notes)


def _pick_columns(
    dataset: Dataset, reading: Reading, model: Layout, width: int | None, noun: str
) -> None:
    """Take a matrix's labels, unless it has them, and its values from its columns."""
    names = list(map(str, range(dataset.signals.shape[1])))
    columns = Columns(names, reading if dataset.labels is None else replace(reading, labels=None))
    columns.repeat(model)
    columns.settle(columns.having(None), VALUES)
    if not (used := columns.having(VALUES)):
        raise InputError("data.drop= and data.labels= leave no column of values")
    chosen = columns.having(LABELS)
    _complete_rows(dataset, reading, ~np.isin(range(len(names)), used + chosen))
    signals = dataset.signals
    if chosen:
        cells = np.concatenate([signals[rows][:, chosen] for rows in chunks(*signals.shape)])
        dataset.labels = as_classes(cells if chosen[1:] else cells[:, 0])
        if dataset.labels is None:
            raise InputError(f"data.labels={reading.labels} must hold class numbers or be one-hot")
    if len(used) < len(names):
        dataset.signals = LazyRows(lambda rows: signals[rows][:, used], len(signals))
        dataset.layout.pop("image_size", None)
        columns.record(dataset, noun)
    if width is None and "image_size" not in dataset.layout:
        columns.question(dataset.signals, dataset.labels is not None, table=False)


def _complete_rows(dataset: Dataset, reading: Reading, unused: np.ndarray | bool = False) -> None:
    """Refuse or leave out the rows that are not finite, outside the `unused` columns."""
    signals = dataset.signals
    finite = LazyRows(lambda rows: np.isfinite(signals[rows]) | unused, len(signals))
    complete = np.concatenate([finite[rows].all(1) for rows in chunks(*signals.shape)])
    if complete.all():
        return
    kept, lost = np.flatnonzero(complete), np.flatnonzero(~complete)
    if reading.incomplete != "drop" or not len(kept):
        raise InputError(
            f"row {lost[0]}, column {finite[lost[:1]].argmin()} holds NaN or infinity: leave out "
            "columns with data.drop=, or rows, if some are complete, with data.incomplete=drop"
        )
    dataset.signals = LazyRows(lambda rows: signals[kept[rows]], len(kept))
    dataset.labels = None if dataset.labels is None else dataset.labels[kept]
    dataset.names = [dataset.names[row] if dataset.names else str(row) for row in kept]
    listed = ", ".join(map(str, lost[:8])) + ", ..." * (len(lost) > 8)
    dataset.notes.append(f"Rows {listed} ({len(lost):,}, from 0): left out, being incomplete")
