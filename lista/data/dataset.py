"""What a reader is asked for, and what it returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lista._core.errors import InputError
from lista._core.images import Layout

LABEL_FILES = (".npy", ".npz", ".mat")


@dataclass
class Reading:
    """Answers to what a file may leave open. None means: work it out, or ask."""

    variable: str | None = None
    labels: Any = None  # a variable, a file, a column, a list of one-hot columns, or "none"
    drop: Any = None  # a column or a list of them, by name or by number from 0
    keep: Any = None  # likewise: columns that hold values, whatever they look like
    incomplete: str | None = None  # "drop" or "refuse", for rows with missing values
    samples: str | None = None  # "rows", "columns" or "spectra"
    header: bool | None = None
    skip: int | None = None  # lines above a table
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    image_size: list[int] | None = None
    pixel_scale: float | None = None
    exclude: list[str] = field(default_factory=lambda: ["yaleB*_Ambient.pgm"])

    @property
    def unlabelled(self) -> bool:
        return self.labels is False or self.labels == "none"

    @property
    def label_file(self) -> str | None:
        return self.labels if str(self.labels).lower().endswith(LABEL_FILES) else None

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults, such as {"header": True}."""
        defaults = vars(Reading())
        return {name: vars(self)[name] for name in defaults if vars(self)[name] != defaults[name]}

    def allow(self, source: str, *options: str) -> None:
        """Refuse all options but these and labels=none, as in `allow("MNIST", "image_size")`."""
        for name in self.given():
            if name not in options and not (name == "labels" and self.unlabelled):
                raise InputError(f"data.{name}= does not apply to {source}: leave it out")


@dataclass
class Dataset:
    signals: Any  # `checks.Rows`; this module must load without torch
    labels: np.ndarray | None = None
    names: list[str] | None = None
    layout: Layout = field(default_factory=Layout)
    skipped: int = 0  # files
    held_out: np.ndarray | None = None  # which rows are for testing, if the data set says
    notes: list[str] = field(default_factory=list)  # what became of each column, line or variable

    def summary(self) -> str:
        classes = "no labels" if self.labels is None else f"{len(np.unique(self.labels))} classes"
        text = f"{len(self.signals):,} rows of {self.signals.shape[1]:,} values, {classes}"
        return text + (f"; skipped {self.skipped:,} other files" if self.skipped else "")


def printable(cell: Any) -> str:
    """Control characters in a name must not reach the terminal."""
    text = str(cell)
    return text if text.isprintable() else repr(text)[1:-1]
