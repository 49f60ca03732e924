"""The teacher's codes on disk, in shards that are named by all that determines them."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import lista
from lista._core import storage
from lista._core.chunks import SLAB, slabs
from lista._core.conversion import Rows, to_numpy
from lista._core.errors import InputError
from lista._core.sparse_rows import SparseRows
from lista._core.storage import Tensors
from lista.cli import interrupts
from lista.data.disk import spool
from lista.problem.problem import Problem
from lista.solvers.methods import DEFAULT_TOL
from lista.training.distributed import Ranks
from lista.training.examples import Examples, certified_examples
from lista.training.stages import teacher_codes

SHARD = "gaps", *SparseRows._fields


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
        penalty, gaps = problem.penalty, np.empty(len(signals))
        weights = None if penalty.weights is None else penalty.weights.cpu().numpy()
        settings = penalty._replace(weights=None), DEFAULT_TOL, problem.device.type
        key = fingerprint(lista.__version__, problem.dictionary.cpu().numpy(), weights, settings)
        shown = self.ranks.leads and len(signals) > 1024
        title = "solving for the teacher's codes" if shown else None

        def shards() -> Iterator[np.ndarray]:
            for part in slabs(len(signals), problem.width, problem.device, SLAB // 2, title):
                rows = to_numpy(signals[part], None)
                with interrupts.deferred():
                    shard = self._shard(problem, rows, fingerprint(key, rows))
                gaps[part], *packed = (shard[name].numpy() for name in SHARD)
                yield SparseRows(*packed).unpack(problem.operator.n_atoms)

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
            part = gaps, *SparseRows.pack(codes.numpy())
        joined = map(np.concatenate, zip(*filter(None, self.ranks.gather(part)), strict=True))
        shard = dict(zip(SHARD, map(torch.from_numpy, joined), strict=True))
        if path is not None:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            storage.save(path, "codes", {}, shard, private=True)
        self.rows_solved += len(rows)
        return shard
