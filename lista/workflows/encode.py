"""`lista encode`: stream a file through an encoder."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from lista import checks
from lista.data.disk import chunks
from lista.encoders import load_encoder
from lista.errors import InputError
from lista.progress import progress_bar
from lista.workflows import outputs
from lista.workflows.inputs import model_file, read_input
from lista.workflows.run_folder import ENCODER
from lista.workflows.settings import Encode


def run(settings: Encode) -> None:
    output = outputs.new_file(
        settings.output, "output", (".npy", ".npz", ".csv"), settings.overwrite
    )
    device = checks.resolve_device(settings.device)
    tol = None if settings.tol is None else checks.number(settings.tol, "tol")
    encoder = load_encoder(model_file(settings, ENCODER)).to(device).requires_grad_(False)
    dataset = read_input(
        settings, encoder.preprocessing.layout, encoder.preprocessing.n_inputs, output
    )
    signals, shape = dataset.signals, (len(dataset.signals), len(encoder.dictionary))
    dtype = np.float64 if signals.dtype == np.float64 else np.float32

    def parts() -> Iterator[np.ndarray]:
        with progress_bar(True, "encode", len(signals), "row") as bar:
            for rows in chunks(len(signals), max(signals.shape[1], shape[1])):
                x = torch.from_numpy(checks.to_numpy(signals[rows], dtype)).to(device)
                codes = (encoder(x) if tol is None else encoder.refine(x, tol).codes).cpu().numpy()
                if not np.isfinite(codes).all():
                    raise InputError(
                        f"rows from {rows.start} on are too large for this model: their codes overflow"
                    )
                yield codes
                bar.update(len(x))

    if output.suffix.lower() == ".csv":
        header, lines = (
            [f"z{atom}" for atom in range(shape[1])],
            map(_cells, itertools.chain.from_iterable(parts())),
        )
        if dataset.names is not None:
            named = zip(dataset.names, lines, strict=True)
            header, lines = (
                ["name", *header],
                ([outputs.as_text(name), *line] for name, line in named),
            )
        outputs.write_csv(output, header, lines, dataset.names or ())
    else:
        write = outputs.write_dense if output.suffix.lower() == ".npy" else outputs.write_sparse
        write(output, parts(), shape, dtype)
    print(f"Wrote {shape[0]:,} codes of {shape[1]:,} atoms to {output}")


def _cells(code: np.ndarray) -> list[str]:
    cells = ["0"] * len(code)
    for atom in np.flatnonzero(code):
        cells[atom] = str(code[atom])
    return cells
