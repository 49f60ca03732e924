"""The usual compressed-sensing benchmark: 500 atoms in 250 dimensions, a tenth active."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import lista
from scripts.benchmarks.tables import Table
from scripts.benchmarks.timing import once
from scripts.benchmarks.workloads import Setting, gaussian

LAYERS, TEST_ROWS = 16, 2000
NETWORKS: list[tuple[str, dict[str, Any], str]] = [
    ("adaptive", {}, ""),
    ("alista", {}, "-79"),
    ("lista_cp", {"support": 0.1}, "-63"),
]


def recovery(setting: Setting) -> Iterator[Table]:
    generator, atoms = np.random.default_rng(5), gaussian(1, 500, 250, 5)[1].astype(np.float32)
    codes = generator.standard_normal((30_000 + TEST_ROWS, 500), np.float32)
    codes *= generator.random(codes.shape) < 0.1
    test, train, rows = codes[:TEST_ROWS], codes[TEST_ROWS:], []
    for arch, options, published in NETWORKS:
        options = options | {"arch": arch, "depth": LAYERS - 1, "device": setting.device}
        seconds, encoder = once(
            lista.train_encoder, train @ atoms, atoms, 0.1, codes=train, **options
        )
        missed = encoder(test @ atoms).numpy(force=True) - test
        decibels = 10 * math.log10((missed**2).sum() / (test**2).sum())
        rows.append([f"`{arch}`", f"{decibels:.1f}", published, f"{seconds:.0f} s"])
    yield Table("recovery", ["`arch`", "NMSE, dB", "Published", "Training"], rows)
