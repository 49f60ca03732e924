"""Loading a large table, beside pandas."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lista.data.files import read_files
from scripts.benchmarks.tables import Table, duration, percent
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import Setting

TABLE_BYTES = 200_000_000
WIDTHS = 64, 1024


def _write(path: Path, width: int) -> None:
    """A header, and rows of values with a text label."""
    generator = np.random.default_rng(0)
    with path.open("w", encoding="utf-8") as file:
        print(*(f"x{i}" for i in range(width)), "label", sep=",", file=file)
        while file.tell() < TABLE_BYTES:
            for name in "red", "green", "blue":
                rows = generator.standard_normal((32, width))
                np.savetxt(file, rows, "%.6f," * width + name)


def reading(setting: Setting) -> Iterator[Table]:
    import pandas as pd

    rows = []
    for width in WIDTHS:
        with tempfile.TemporaryDirectory() as folder:
            _write(path := Path(folder) / "table.csv", width)
            ours, theirs = best(read_files, path), best(pd.read_csv, path)
            np.testing.assert_array_equal(ours.result.labels, theirs.result.pop("label"))
            np.testing.assert_array_equal(ours.result.signals[:], theirs.result)
            table = f"{path.stat().st_size / 1e6:.0f} MB: {ours.result.summary()}"
        share = percent(theirs.seconds / ours.seconds, 0)
        rows.append([table, duration(ours.seconds), duration(theirs.seconds), share])
    yield Table("reading", ["Table", "lista", "`pandas.read_csv`", "Speed, % of pandas"], rows)
