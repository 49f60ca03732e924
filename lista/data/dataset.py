"""What a reader is asked for, and what it returns."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np


class Layout(TypedDict, total=False):
    """How files became rows. A model keeps it, so that later files are read the same way."""

    image_size: list[int]  # height and width
    column_major: bool  # pixels run down the columns, as MATLAB stores them
    patch_size: int
    columns: list[str]  # a table's header


@dataclass
class Reading:
    """Answers to what a file may leave open. None means: work it out, or ask."""

    variable: str | None = None
    labels: Any = None  # a variable, a column's name or number, a .npy file, or "none"
    samples: str | None = None  # "rows" or "columns"
    header: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    image_size: list[int] | None = None
    exclude: list[str] = field(default_factory=lambda: ["yaleB*_Ambient.pgm"])

    @property
    def unlabelled(self) -> bool:
        return self.labels is False or self.labels == "none"


@dataclass
class Dataset:
    signals: Any  # `checks.Rows`; this module must load without torch
    labels: np.ndarray | None = None
    names: list[str] | None = None
    layout: Layout = field(default_factory=Layout)
    skipped: int = 0  # files
    held_out: np.ndarray | None = None  # which rows are for testing, if the data set says

    def summary(self) -> str:
        classes = "no labels" if self.labels is None else f"{len(np.unique(self.labels))} classes"
        text = f"{len(self.signals):,} rows of {self.signals.shape[1]:,} values, {classes}"
        return text + (f"; skipped {self.skipped:,} other files" if self.skipped else "")
