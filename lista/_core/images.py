"""Rows of pixels as images, and how files became those rows."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from PIL import Image


class Layout(TypedDict, total=False):
    """How files became rows. A model keeps it, so that later files are read the same way."""

    image_size: list[int]  # height and width
    column_major: bool  # pixels run down the columns, as MATLAB stores them
    pixel_scale: float | None  # the value of white; None if the rows did not show it
    patch_size: int
    columns: list[str]  # the header of a table's values
    n_columns: int  # of the table or matrix
    left_out: list[int]  # those of its columns that were not values
    reading: dict[str, Any]  # the file's kind, and the options to repeat on others of that kind


def stored_shape(layout: Layout) -> list[int] | None:
    """The shape that a row of pixels takes under `reshape`: transposed, if it is MATLAB's."""
    size = layout.get("image_size")
    return size[::-1] if size and layout.get("column_major") else size


def as_images(rows: np.ndarray, size: Sequence[int], layout: Layout) -> np.ndarray:
    """Upright images, (count, height, width), from rows in the layout's pixel order."""
    return rows.reshape(len(rows), *size, order="F" if layout.get("column_major") else "C")


def as_stored(images: np.ndarray, layout: Layout) -> np.ndarray:
    """Upright images, turned so that flattening them gives the layout's pixel order."""
    return images.swapaxes(1, 2) if layout.get("column_major") else images


def resize(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """To a height and width, each new pixel the mean of those it covers."""
    if pixels.shape == tuple(size):
        return pixels
    image = Image.fromarray(pixels.astype(np.float32))
    return np.array(image.resize((size[1], size[0]), Image.Resampling.BOX))
