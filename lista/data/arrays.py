""".npy, .npz and MATLAB files. Nothing in them is ever unpickled."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lista._core import checks
from lista._core.chunks import chunks
from lista._core.errors import InputError
from lista._core.images import Layout
from lista.data.archives import open_zip
from lista.data.columns import LABEL_NAMES, as_classes, repeats
from lista.data.dataset import Dataset, Reading
from lista.data.disk import mapped_rows, spool

EXTENSIONS = {".npy", ".npz", ".mat"}
_LABEL_NAME = re.compile(r"(^|[._])(y|gt|gnd|targets?|class(es)?|category)($|_)|labels?$", re.I)


@contextmanager
def _variables(path: Path) -> Iterator[dict[str, Any]]:
    import h5py

    from lista.data import matlab

    try:
        if path.suffix.lower() == ".npy":
            yield {path.stem: np.lib.format.open_memmap(path, "r")}
        elif path.suffix.lower() == ".npz":
            with open_zip(path), np.load(path, allow_pickle=False) as file:
                if {"indptr", "indices"} <= set(file):
                    raise InputError("it holds a sparse matrix; save it dense")
                yield dict(file)
        elif h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                yield dict(matlab.hdf5_variables(file))
        else:
            yield dict(matlab.old_variables(path))
    except Exception as error:  # the readers raise many kinds
        if isinstance(error, InputError) or (isinstance(error, OSError) and error.errno):
            raise
        raise InputError(f"{path} is damaged, or holds more than plain arrays: {error}") from None


def _choose(variables: dict[str, Any], fits: list[str], given: Any, option: str) -> str:
    if given is None and len(fits) == 1:
        return fits[0]
    if isinstance(given, str) and given in variables:
        return given
    names = (given is None and fits) or variables
    listed = ", ".join(f"{name} {variables[name].shape}" for name in names)
    raise InputError(f"choose with data.{option}= among: {listed or 'nothing usable'}")


def _classes(stored: Any, counts: list[tuple[int, ...]]) -> np.ndarray | None:
    """A variable's labels, if it has one for each sample: a vector, one-hot rows or a map."""
    shape = tuple(side for side in stored.shape if side != 1) or (1,)
    for count in counts:
        if shape == count:
            return as_classes(np.array(stored[()]).ravel())
        if len(shape) == 2 and count in (shape[:1], shape[1:]) and math.prod(shape) <= 2**27:
            values = np.array(stored[()]).reshape(shape)
            for rows in values, values.T:
                if (len(rows),) == count and (labels := as_classes(rows)) is not None:
                    return labels
    return None


def _given_classes(name: str, stored: Any, counts: list[tuple[int, ...]]) -> np.ndarray:
    if (labels := _classes(stored, counts)) is None:
        raise InputError(
            f"{name} {stored.shape} does not hold a class number, a name or a one-hot row for each "
            f"of {math.prod(counts[0])} samples: pass data.labels=none, or name other labels"
        )
    return labels


def read_labels(file: str, counts: list[tuple[int, ...]]) -> np.ndarray:
    """The labels in a file of one array. `counts` are the shapes that the samples may form."""
    with _variables(Path(file).expanduser()) as variables:
        if len(variables) != 1:
            raise InputError(f"data.labels={file} must hold one array, not {len(variables)}")
        (stored,) = variables.values()
        labels = _given_classes(file, stored, counts)
        floats = stored.dtype.kind == "f" and labels.shape == stored.shape
        return labels.astype(stored.dtype) if floats else labels  # as a saved run has them


def _find_labels(others: dict[str, Any], counts: list[tuple[int, ...]]) -> str | None:
    """The variable that is named as labels are, or else the one whose values recur."""
    vectors = [k for k, v in others.items() if 1 < max(v.shape, default=0) == math.prod(v.shape)]
    vectors = [key for key in vectors if (max(others[key].shape),) in counts]
    named = list(filter(_LABEL_NAME.search, others))
    found = {key: _classes(others[key], counts) for key in vectors + named}
    named = [key for key in named if key in vectors or found[key] is not None]
    usable = {key: labels for key in vectors if (labels := found[key]) is not None}
    alike = [key for key, labels in usable.items() if repeats(labels) or labels.dtype.kind == "U"]
    if not named + alike:
        return None
    if (labels := found[name := _choose(others, named or alike, None, "labels")]) is None:
        return name
    # What is left in doubt may be the bands' names, or a mask of them, and would turn the matrix.
    classes, along = np.unique(labels), (len(labels),)
    numbered = labels.dtype.kind == "U" or 2 < len(classes) >= classes[-1]
    recur = len(classes) > 1 and repeats(labels) and (named or numbered or along == max(counts))
    if recur or (name.lower() in LABEL_NAMES and along == counts[0]):
        return name
    raise InputError(f"{name} may not hold classes: pass data.labels={name} or data.labels=none")


def read_array(
    path: Path, reading: Reading, layout: Layout, width: int | None, scratch: Path | None
) -> Dataset:
    """With a model's `layout` and `width`, training's choices settle what is left open."""
    matlab, trained = path.suffix.lower() == ".mat", layout.get("reading", {})
    with _variables(path) as others:
        numeric = [name for name, value in others.items() if value.dtype.kind in "fiubcV"]
        fits = [name for name in numeric if sum(side > 1 for side in others[name].shape) > 1]
        for key in filter(_LABEL_NAME.search, fits.copy()):
            if len(fits) > 1 and _classes(others[key], [(max(others[key].shape),)]) is not None:
                fits.remove(key)  # one-hot
        fits = [name for name in fits if name != reading.labels] or numeric
        if "reading" not in layout and width is not None:  # older models never saw a struct
            fits = [name for name in fits if "." not in name] or fits
        fits = [name for name in fits if name == trained.get("variable")] or fits
        stored = others.pop(name := _choose(others, fits, reading.variable, "variable"))
        stored = stored[()][None] if len(stored.shape) == 1 else stored
        if not (shape := stored.shape) or 0 in shape:
            raise InputError(f"{name} is empty or a single number: its shape is {shape}")
        if stored.dtype.kind not in "fiub":
            raise InputError(f"{name} must hold real numbers, not {stored.dtype}")

        # For each value of data.samples, the shape that the samples form and the shape of one.
        ways = {"rows": (shape[:1], shape[1:]), "columns": (shape[-1:], shape[:-1])}
        if len(shape) == 3:
            ways["spectra"] = shape[:2], shape[2:]
        if reading.samples is not None:
            ways = {reading.samples: ways[checks.choice(reading.samples, "data.samples", ways)]}
        counts, labels, source = [count for count, _ in ways.values()], None, reading.label_file
        if source:
            labels = read_labels(source, counts)
        elif isinstance(reading.labels, str) and not reading.unlabelled:
            source = _choose(others, [], reading.labels, "labels")
        elif reading.labels is None and width is None:
            source = _find_labels(others, counts)
        if source and labels is None:
            labels = _given_classes(source, others.pop(source), counts)

        if labels is not None:
            ways = {k: way for k, way in ways.items() if math.prod(way[0]) == len(labels)}
        if width is not None:
            widths = width, layout.get("n_columns")
            ways = {k: way for k, way in ways.items() if math.prod(way[1]) in widths} or ways
        # NumPy's samples are rows, unless it looks like a cube; MATLAB's are stored either way.
        cube = width is None and len(shape) == 3 and shape[0] == shape[1] != shape[2]
        usual = None if matlab or cube else "rows"
        usual = trained["samples"] if trained.get("matlab") == matlab else usual
        if len(ways) > 1 and usual not in ways:
            options = " or ".join(f"data.samples={way}" for way in ways)
            sizes = " or ".join(f"{math.prod(count):,}" for count, _ in ways.values())
            raise InputError(f"{name} {shape} could hold {sizes} samples: pass {options}")
        count, sample = ways[samples := usual if usual in ways else next(iter(ways))]

        def part(rows: slice) -> np.ndarray:
            if samples == "columns":
                return np.moveaxis(stored[..., rows], -1, 0).reshape(-1, math.prod(sample))
            return stored[rows, ...].reshape(-1, math.prod(sample))

        if isinstance(stored, np.memmap) and samples == "rows":
            signals = mapped_rows(stored)
        else:
            signals = spool(map(part, chunks(count[0], math.prod(shape) // count[0])), scratch)
    found = Layout(reading={"variable": name, "samples": samples, "matlab": matlab})
    if len(sample) == 2:
        found["image_size"] = list(sample)
    elif len(sample) == 1 and samples != "spectra":
        found["column_major"] = matlab
    hint = "; data.samples=spectra reads a cube" * (len(sample) == 2 and reading.samples is None)
    notes = [f"{name} {shape}: samples of {'x'.join(map(str, sample))}, as {samples}{hint}"]
    notes += [f"{source}: labels"] if source else []
    notes += [f"{', '.join(others)}: not used"] if others else []
    return Dataset(signals, labels, layout=found, notes=notes)
