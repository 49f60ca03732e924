"""Seeded problems, a gap that shares no code with the solvers, and fresh processes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from scripts.benchmarks.peers import textbook_gap as textbook_gap
from scripts.benchmarks.workloads import gaussian as gaussian
from scripts.benchmarks.workloads import unit

ROOT = Path(__file__).resolve().parents[1]


def coherent(n_rows=20, n_atoms=150, n_features=40, seed=0):
    """Atoms that all point nearly one way, as faces do."""
    generator = np.random.default_rng(seed)
    rows = 1 + generator.standard_normal((n_rows + n_atoms, n_features)) / np.arange(
        3, n_features + 3
    )
    return unit(rows[:n_rows]), unit(rows[n_rows:])


def faces(n_people=6, n_each=12, shape=(16, 12), seed=0):
    """Each person is a positive picture under four smooth lights. Returns images and labels."""
    generator = np.random.default_rng(seed)
    down, across = np.meshgrid(*(np.linspace(0, 1, side) for side in shape), indexing="ij")
    lights = np.stack([down, 1 - down, across, 1 - across])
    looks = 0.4 + 0.5 * generator.random((n_people, 1, *shape))
    shading = np.tensordot(generator.dirichlet(np.ones(4), (n_people, n_each)), lights, 1)
    images = (looks * shading).reshape(-1, *shape)
    return images + 0.003 * generator.random(images.shape), np.repeat(np.arange(n_people), n_each)


def environment(**extra):
    return os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"} | extra


def python(*arguments, cwd=None, **extra):
    """Runs a fresh interpreter, which must succeed, and returns what it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment(**extra), capture_output=True, text=True, timeout=280
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
