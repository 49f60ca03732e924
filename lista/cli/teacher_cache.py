"""The teacher's codes on disk, in shards that are named by all that determines them."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import lista
from lista._core import checks, storage
from lista._core.conversion import Rows
from lista._core.errors import InputError
from lista._core.progress import progress_bar
from lista._core.storage import Tensors
from lista.cli import interrupts
from lista.data.disk import spool
from lista.problem.problem import Problem
from lista.solvers.driver import DEFAULT_TOL
from lista.training.distributed import Ranks
from lista.training.examples import Examples, certified_examples
from lista.training.stages import teacher_codes

SHARD_ENTRIES = 2**21
GPU_SHARD_ENTRIES = 2**24


def fingerprint(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr((part.shape, part.dtype.str)).encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()


class TeacherCache:
    """Only the leader has a folder. Each rank solves its part of every shard that is missing."""

    def __init__(self, folder: Path | None, scratch: Path | None, ranks: Ranks) -> None:
        self.folder, self.scratch, self.ranks = folder, scratch, ranks
        self.rows_solved = self.rows_reused = 0

    def label(self, problem: Problem, signals: Rows) -> Examples:
        atoms, gaps = problem.atoms, np.empty(len(signals))
        weights = None if problem.weights is None else problem.weights.cpu().numpy()
        settings = problem.alpha, problem.positive, atoms.l2, DEFAULT_TOL, atoms.device.type
        key = fingerprint(lista.__version__, problem.dictionary.cpu().numpy(), weights, settings)
        entries = SHARD_ENTRIES if atoms.device.type == "cpu" else GPU_SHARD_ENTRIES
        height = max(64, entries // max(atoms.n_atoms, atoms.n_features))

        def shards() -> Iterator[np.ndarray]:
            shown = self.ranks.leads and len(signals) > 1024
            with progress_bar(shown, "solving for the teacher's codes", len(signals), "row") as bar:
                for start in range(0, len(signals), height):
                    rows = checks.as_real(signals[start : start + height], "x")
                    with interrupts.deferred():
                        shard = self._shard(problem, rows, fingerprint(key, rows))
                    gaps[start : start + height], values = (
                        shard["gaps"].numpy(),
                        shard["values"].numpy(),
                    )
                    codes = np.zeros((len(rows), atoms.n_atoms), values.dtype)
                    codes.put(shard["places"].numpy(), values)
                    yield codes
                    bar.update(len(rows))

        codes = spool(shards(), self.scratch)
        return certified_examples(signals, codes, gaps, DEFAULT_TOL)

    def _shard(self, problem: Problem, rows: np.ndarray, name: str) -> Tensors:
        path, found = self.folder and self.folder / f"{name}.safetensors", None
        if path is not None and path.exists():
            # A damaged shard is only solved again.
            with suppress(InputError), storage.load(path, "codes") as (_, tensors):
                found = tensors
        if (found := self.ranks.agree(found)) is not None:
            self.rows_reused += len(rows)
            return found
        first, end = (len(rows) * (self.ranks.rank + i) // self.ranks.size for i in (0, 1))
        part = None
        if end > first:
            codes, gaps = teacher_codes(problem, rows[first:end])
            places = np.flatnonzero(codes.numpy() != 0)
            part = (
                (places + first * codes.shape[1]).astype(np.int32),
                codes.numpy().take(places),
                gaps,
            )
        joined = map(np.concatenate, zip(*filter(None, self.ranks.gather(part)), strict=True))
        shard = dict(zip(("places", "values", "gaps"), map(torch.from_numpy, joined), strict=True))
        if path is not None:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            storage.save(path, "codes", {}, shard, private=True)
        self.rows_solved += len(rows)
        return shard
