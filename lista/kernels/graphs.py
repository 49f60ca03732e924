"""Replay a step that is taken many times as one CUDA graph, in place of its hundreds of launches.

It follows "CUDA Graphs" in torch's notes on CUDA semantics: inputs at fixed addresses, a warm-up
on a side stream, and no wait for the device within the step.
"""

import functools
import gc
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from lista.kernels import backend

WARM_UP = 3  # steps
TOLERANCE = 0.05  # of a step's change: sums by atomics come in any order, and Adam magnifies that

_side_work = threading.RLock()  # a capture would take in another thread's work on its stream


@functools.cache
def side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all graphs: torch keeps a cuBLAS workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


class Replayed:
    """Whatever else happens, each call takes the `step` once.

    Its whole effect is to change the tensors of `state()`. Between steps those, and all others that
    it reads, may only be changed in place.
    """

    def __init__(
        self, step: Callable[[], object], state: Callable[[], list[Tensor]], device: torch.device
    ) -> None:
        self.step, self.state, self.device = step, state, device
        self.plain, self.trusted, self.taken = device.type != "cuda", False, 0

    def __call__(self) -> None:
        if self.plain:
            self.step()
            return
        with torch.cuda.device(self.device):
            if not self.taken:
                self.side, self.graph = side_stream(self.device), torch.cuda.CUDAGraph()
            self.taken += 1
            if self.trusted:
                self.graph.replay()
            elif self.taken < WARM_UP:
                self._warm_up()
            elif self.taken == WARM_UP:
                self._capture()
            else:
                self._compare()

    def _warm_up(self) -> None:
        with _side_work:
            self.side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.side):
                self.step()
            torch.cuda.current_stream().wait_stream(self.side)

    def _capture(self) -> None:
        with _side_work:
            # A capture that fails can leave torch's random generator unusable, so look first.
            with _watching_for_waits() as caught:
                self._warm_up()
            if any("called a synchronizing" in str(warning.message) for warning in caught):
                return self._step_aside("it waits for the device")
            try:
                # If a capture fails, `graph` does not switch back from its stream.
                with (
                    _without_collection(),
                    torch.cuda.stream(self.side),
                    torch.cuda.graph(
                        self.graph, stream=self.side, capture_error_mode="thread_local"
                    ),
                ):
                    self.step()  # recorded, not run
            except Exception as error:
                self._step_aside(error)

    def _compare(self) -> None:
        """On a later step than the capture's, so that a value frozen into the graph shows."""
        state = [part.detach() for part in self.state()]
        before = [part.clone() for part in state]

        def changes() -> list[Tensor]:
            pairs = zip(state, before, strict=True)
            return [
                now - then if now.is_floating_point() else (now != then).float()
                for now, then in pairs
            ]

        self.graph.replay()
        found = changes()
        for now, then in zip(state, before, strict=True):
            now.copy_(then)
        self.step()
        expected = changes()
        if torch.stack([part.sum() for part in expected]).isfinite().all():  # or else try again
            self.trusted = backend.agree(found, expected, TOLERANCE)
            if not self.trusted:
                self._step_aside("a replay differs from the step itself")

    def _step_aside(self, cause: object) -> None:
        notice = "This step cannot be a CUDA graph, so it runs as it is, more slowly: %s"
        logging.getLogger("lista").warning(notice, cause)
        self.plain = True
        del self.graph


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing a dead graph during a capture would spoil the capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _watching_for_waits() -> Iterator[list[warnings.WarningMessage]]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode(before)
