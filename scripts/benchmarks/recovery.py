"""The usual compressed-sensing benchmark: 500 atoms in 250 dimensions, a tenth active."""

import math
from collections.abc import Iterator

import lista
from lista.cli.recovery import gaussian_atoms, planted
from lista.cli.settings import RecoverySettings
from scripts.benchmarks.tables import Table
from scripts.benchmarks.timing import once
from scripts.benchmarks.workloads import Setting

LAYERS = 16
PUBLISHED = {"adaptive": "", "alista": "-79", "lista_cp": "-63"}


def recovery(setting: Setting) -> Iterator[Table]:
    atoms, rows = gaussian_atoms(500, 250, 0), []
    (x, codes), train = planted(atoms, RecoverySettings(), 0)
    for arch, published in PUBLISHED.items():
        seconds, encoder = once(
            lista.train_encoder, train, atoms, arch=arch, depth=LAYERS - 1, device=setting.device
        )
        decibels = 20 * math.log10((encoder(x).detach() - codes).norm() / codes.norm())
        rows.append([f"`{arch}`", f"{decibels:.1f}", published, f"{seconds:.0f} s"])
    yield Table("recovery", ["`arch`", "NMSE, dB", "Published", "Training"], rows)
