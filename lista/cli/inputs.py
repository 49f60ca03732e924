"""The model and the input of a command that applies one."""

import sys
from pathlib import Path
from typing import Any

from lista._core.errors import InputError
from lista.cli.settings import Apply
from lista.data.dataset import Dataset
from lista.data.files import existing, read_files


def model_file(settings: Apply, name: str) -> Path:
    path = existing(settings.model, "model")
    return path / name if path.is_dir() else path


def read_input(
    settings: Apply, layout: Any, width: int, output: Path | None, scale_free: bool = False
) -> Dataset:
    """Read as the model's training data was. Decoded rows wait on the output's disk.

    A `scale_free` model scales each row itself, so the value of white is never asked for.
    """
    if scale_free:
        layout = {key: value for key, value in layout.items() if key != "pixel_scale"}
    path = existing(settings.input, "input")
    if output is not None and output.exists() and output.samefile(path):
        raise InputError(f"{output} is the input too; choose another output")
    scratch = output.parent if output is not None and output.parent.is_dir() else None
    dataset = read_files(path, settings.data, layout=layout, width=width, scratch=scratch)
    for note in dataset.notes:
        print(note, file=sys.stderr)
    if dataset.skipped:
        print(f"Skipped {dataset.skipped:,} other files.", file=sys.stderr)
    return dataset
