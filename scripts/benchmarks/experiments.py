"""One encoder for a range of alpha, and a dictionary learned together with its encoder."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import lista
from lista.training.evaluation import code_error
from scripts.benchmarks.encoders import SIZES
from scripts.benchmarks.tables import Table, figure
from scripts.benchmarks.workloads import PATCH_ALPHA, Setting, patch_workload, patches

ALPHAS = 0.15, PATCH_ALPHA, 1.5
JOINT_DEPTH, JOINT_STEPS = 3, 2000


def _patches(setting: Setting, n_atoms: int) -> list[Tensor]:
    """Rows to train on, rows to test on, and atoms."""
    work = patch_workload(setting, n_atoms)
    parts = patches(setting, "train"), work.x, work.atoms
    return [torch.tensor(part, device=setting.device) for part in parts]


@torch.no_grad()
def alpha_range(setting: Setting) -> Iterator[Table]:
    rows = []
    for n_atoms in SIZES:
        train, x, atoms = _patches(setting, n_atoms)
        ranged = lista.train_encoder(train, atoms, (ALPHAS[0], ALPHAS[-1]))
        for alpha in ALPHAS:
            optimal = lista.solve(x.double(), atoms, alpha, tol=1e-8).codes
            one, own = (
                float(code_error(encoder(x, alpha), optimal))
                for encoder in (ranged, lista.train_encoder(train, atoms, alpha))
            )
            rows.append([n_atoms, alpha, figure(one), figure(own), f"{one / own:.2f}"])
    header = "Atoms", "α", "One encoder for the range", "One for this α", "Ratio"
    yield Table("alpha-range", header, rows)


@torch.no_grad()
def joint_dictionary(setting: Setting) -> Iterator[Table]:
    ways: dict[str, dict[str, Any]] = {
        "In turn, on the teacher's codes": {},
        "In turn, on the objective": {"target": "objective"},
        "Jointly": {"learn_dictionary": True},
    }
    rows = [[name] for name in ways]
    for n_atoms in SIZES:
        train, x, atoms = _patches(setting, n_atoms)
        for row, options in zip(rows, ways.values(), strict=True):
            encoder = lista.train_encoder(
                train, atoms, PATCH_ALPHA, depth=JOINT_DEPTH, steps=JOINT_STEPS, **options
            )
            for codes in encoder(x), encoder.refine(x).codes:
                misfit = (encoder.decode(codes) - x).square().sum(1) / 2
                row.append(f"{(misfit + PATCH_ALPHA * codes.abs().sum(1)).mean():.3f}")
    columns = (name for size in SIZES for name in (f"{size} atoms", "Its exact codes"))
    yield Table("joint-dictionary", ["Held-out objective", *columns], rows)
