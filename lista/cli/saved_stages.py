"""`Stages` for a run: each step is kept in the run folder, and shared among the ranks."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from lista._core import storage
from lista._core.conversion import Rows
from lista._core.errors import InputError
from lista._core.storage import Tensors
from lista.cli import interrupts
from lista.cli.teacher_cache import TeacherCache
from lista.problem.problem import Problem
from lista.training.checkpoints import Checkpoints, State
from lista.training.distributed import Ranks
from lista.training.examples import Examples
from lista.training.loop import Hooks, Monitor
from lista.training.stages import Stages

SAVE_SECONDS = 2.0
SAVE_SHARE = 0.02  # of the time, at most, goes on saving
POLL_EVERY = 8  # steps between the ranks' votes on whether to save


def _read(path: Path | None) -> Tensors | None:
    if path is None or not path.exists():
        return None
    with storage.load(path, "checkpoint") as (_, tensors):
        return tensors


class FileCheckpoints(Checkpoints):
    """Only the leader has a path."""

    def __init__(self, path: Path | None, ranks: Ranks) -> None:
        self.path, self.ranks, self.polls = path, ranks, 0
        self.next_save = time.monotonic() + SAVE_SECONDS

    @contextmanager
    def running(self) -> Iterator[None]:
        with interrupts.deferred():
            yield

    def load(self) -> State | None:
        return self.ranks.agree(_read(self.path))

    def due(self) -> bool:
        self.polls += 1
        if self.ranks.size > 1 and self.polls % POLL_EVERY:
            return False
        return any(
            self.ranks.gather(bool(interrupts.pending()) or time.monotonic() > self.next_save)
        )

    def save(self, state: State) -> None:
        start = time.monotonic()
        if self.path is not None:
            storage.save(self.path, "checkpoint", {}, state, private=True)
        now = time.monotonic()
        self.next_save = now + max(SAVE_SECONDS, (now - start) / SAVE_SHARE)
        for number in filter(None, self.ranks.gather(interrupts.pending())):
            raise interrupts.Interrupted(number)


class SavedStages(Stages):
    def __init__(
        self,
        folder: Path | None,
        cache: TeacherCache,
        ranks: Ranks,
        monitor: Callable[[str], Monitor] | None,
    ) -> None:
        super().__init__(ranks.leads, monitor)
        self.folder, self.cache, self.ranks = folder, cache, ranks

    def _path(self, name: str) -> Path | None:
        return self.folder and self.folder / f"{self.prefix}{name}.safetensors"

    def once(self, name: str, compute: Callable[[], Tensors]) -> Tensors:
        """The leader computes. All read it back, so a resumed run sees the very same tensors."""
        path = self._path(name)
        if path is not None and not path.exists():
            storage.save(path, "checkpoint", {}, compute(), private=True)
        tensors = self.ranks.agree(_read(path))
        assert tensors is not None
        return tensors

    def require_same_data(self, fingerprint: str) -> None:
        """Saved stages suit only the data that they came from, which every rank must have too."""
        digest = torch.tensor(list(fingerprint.encode()), dtype=torch.uint8)
        if not self.once("data", lambda: {"digest": digest})["digest"].equal(digest):
            raise InputError("the data is not what this run began with; start a new run")

    def solo_checkpoints(self, name: str) -> Checkpoints:
        """For a loop inside `once`."""
        return FileCheckpoints(self._path(name), Ranks())

    def hooks(self, name: str, title: str) -> Hooks:
        checkpoints = FileCheckpoints(self._path(name), self.ranks)
        return dataclasses.replace(
            super().hooks(name, title), checkpoints=checkpoints, ranks=self.ranks
        )

    def label(self, problem: Problem, signals: Rows) -> Examples:
        return self.cache.label(problem, signals)
