"""Rows as images: their size, their pixel order and the value of white."""

import math

import numpy as np

from lista._core.conversion import LazyRows
from lista._core.errors import InputError
from lista._core.images import Layout
from lista.data.columns import spread
from lista.data.dataset import Dataset, Reading
from lista.data.folders import MAX_ROW_PIXELS, checked_size


def _white(rows: LazyRows) -> float | None:
    """None where neither the type nor the range shows it."""
    values = spread(rows)
    low, top = values.min(), values.max()
    if rows.dtype.kind == "u" and rows.dtype.itemsize <= 2 and top > 1:
        return float(np.iinfo(rows.dtype).max)
    white = 1.0 if top < 64 else 255.0
    return white if -white / 4 < low and top <= 1.25 * white else None


def describe(dataset: Dataset, reading: Reading) -> None:
    """Rows are taken for images where they are matrices, or an array's and of square length."""
    layout, width = dataset.layout, dataset.signals.shape[1]
    if reading.image_size is not None:
        size = checked_size(reading.image_size, MAX_ROW_PIXELS)
        if math.prod(size) != width or layout.setdefault("image_size", size) != size:
            found = layout.get("image_size", width)
            raise InputError(f"data.image_size={size} does not fit samples of {found} values")
    elif "column_major" in layout and (side := math.isqrt(width)) ** 2 == width and side >= 4:
        layout["image_size"] = [side, side]
    if "image_size" in layout:
        layout["pixel_scale"] = reading.pixel_scale or _white(dataset.signals)
    elif reading.pixel_scale is not None:
        raise InputError("data.pixel_scale= is for images: pass data.image_size=[height,width] too")
    else:
        layout.pop("column_major", None)


def match(dataset: Dataset, reading: Reading, model: Layout, decoded: bool) -> None:
    """Put rows in a model's pixel order and on its scale. `decoded` ones came from image files."""
    signals, size = dataset.signals, dataset.layout.get("image_size")
    for found in size, reading.image_size:
        if found and found != model.get("image_size", size):
            raise InputError(f"the model does not take images of data.image_size={found}")
    own, white = 1.0 if decoded else reading.pixel_scale, model.get("pixel_scale", 1.0)
    if decoded and not model.get("reading"):  # the option then gives the training rows' white
        white = reading.pixel_scale or white
    if decoded and white is None:
        raise InputError("pass the value of white in the training rows, as in data.pixel_scale=255")
    # Flat rows need not be pixels, unless the model's were.
    if own is None and white and "pixel_scale" in model and (size or "column_major" not in model):
        top = spread(signals).max()
        same_type = signals.dtype.kind == "u" and np.iinfo(signals.dtype).max == white
        own = white if same_type or white / 4 < top <= 2 * white else _white(signals)
        if own is None and top > white:
            raise InputError(f"the model's white is {white:g}: give this one's data.pixel_scale=")
    if white and own and (factor := white / own) != 1:
        dataset.notes.append(f"Pixels: multiplied by {factor:g}, to the model's scale")
        dataset.signals = LazyRows(lambda rows: signals[rows] * np.float32(factor), len(signals))
    if size and model.get("column_major"):
        scaled, order = dataset.signals, np.arange(math.prod(size)).reshape(size).ravel("F")
        dataset.signals = LazyRows(lambda rows: scaled[rows].take(order, axis=1), len(signals))
