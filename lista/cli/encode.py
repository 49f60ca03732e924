"""`lista encode`: stream a file through an encoder."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from lista._core import checks
from lista._core.chunks import chunks
from lista._core.conversion import to_numpy
from lista._core.devices import resolve_device
from lista._core.errors import InputError
from lista.cli import outputs
from lista.cli.inputs import model_file, read_input
from lista.cli.run_folder import ENCODER
from lista.cli.settings import Encode
from lista.encoders import load_encoder


def run(settings: Encode) -> None:
    output = outputs.new_file(
        settings.output, "output", (".npy", ".npz", ".csv"), settings.overwrite
    )
    resolve_device(settings.device, work=0)  # refuses a bad one before any data is read
    tol = None if settings.tol is None else checks.number(settings.tol, "tol")
    encoder = load_encoder(model_file(settings, ENCODER)).requires_grad_(False)
    first = encoder.preprocessing
    dataset = read_input(settings, first.layout, first.n_inputs, output, first.norm != "none")
    signals, shape = dataset.signals, (len(dataset.signals), len(encoder.dictionary))
    device = resolve_device(settings.device, work=math.prod(shape) * first.n_features)
    encoder.to(device)
    dtype = np.float64 if signals.dtype == np.float64 else np.float32

    def parts() -> Iterator[np.ndarray]:
        for rows in chunks(len(signals), max(signals.shape[1], shape[1]), title="encode"):
            x = torch.from_numpy(to_numpy(signals[rows], dtype)).to(device)
            codes = (encoder(x) if tol is None else encoder.refine(x, tol).codes).cpu().numpy()
            if not np.isfinite(codes).all():
                raise InputError(f"the codes overflow, from row {rows.start} on")
            yield codes

    if output.suffix.lower() == ".csv":
        _write_table(output, parts(), shape[1], dataset.names)
    else:
        write = outputs.write_dense if output.suffix.lower() == ".npy" else outputs.write_sparse
        write(output, parts(), shape, dtype)
    print(f"Wrote {shape[0]:,} codes of {shape[1]:,} atoms to {output}")


def _write_table(
    path: Path, parts: Iterable[np.ndarray], n_atoms: int, names: list[str] | None
) -> None:
    def lines() -> Iterator[list[str]]:
        for row, code in enumerate(itertools.chain.from_iterable(parts)):
            cells = ["0"] * n_atoms
            for atom in np.flatnonzero(code):
                cells[atom] = str(code[atom])
            yield [outputs.as_text(names[row]), *cells] if names else cells

    header = ["name"] * bool(names) + [f"z{atom}" for atom in range(n_atoms)]
    outputs.write_csv(path, header, lines(), names or ())
