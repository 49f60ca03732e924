"""Streams and CUDA graphs.

A capture records operations without their effects, and a replay repeats them on the very same
tensors. So Python's numbers are frozen, and a tensor that was replaced is not seen again.
"""

import warnings
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils._pytree import tree_map_only

from lista.kernels.graphs import side_stream
from tests.simulated_gpu.counts import count_operation, wait
from tests.simulated_gpu.machine import HOST, hooked, unwatched
from tests.simulated_gpu.placement import place_of, tensors_in

REFUSAL = "CUDA error: operation not permitted when stream is capturing"
GROUPER = "_group_tensors_by_device_and_dtype"
_group = getattr(Optimizer, GROUPER)


class Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        if other in _now.caught_up:
            _now.caught_up.add(self)


class _now:
    stream = Stream()
    caught_up = {stream}  # the streams whose next work would follow all that was queued
    graph = None  # that is being captured
    sync_debug_mode = 0


class Graph:
    def __init__(self):
        self.steps, self.complete, self.invalid = [], False, False
        self.overwritten = []  # tensors, with the values that a capture must leave them

    def record(self, event, proceed):
        if event.kind in ("wait", "copy"):  # stricter than CUDA, which can copy pinned memory
            self.invalid = True
            raise RuntimeError(REFUSAL)
        if torch.Tag.inplace_view in getattr(event.function, "tags", ()):
            return proceed()
        with unwatched():
            args, kwargs = tree_map_only(torch.Tensor, _frozen, (event.args, event.kwargs))
            self.overwritten += [(t.detach(), t.detach().clone()) for t in _written(event)]
        result = proceed()
        with unwatched():
            given = list(tensors_in((event.args, event.kwargs)))
            outputs = [
                None if any(t is other for other in given) else t.detach()
                for t in tensors_in(result)
            ]
        self.steps.append((event.function, args, kwargs, outputs))
        return result

    def undo(self):
        with unwatched():
            for tensor, values in reversed(self.overwritten):
                tensor.data.copy_(values)
        self.overwritten = []

    def replay(self):
        if not self.complete:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        _queue()
        count_operation("graph replay", replayed_operations=len(self.steps))
        with unwatched(), torch.no_grad():
            for function, args, kwargs, outputs in self.steps:
                results = tensors_in(function(*args, **kwargs))
                for output, result in zip(outputs, results, strict=True):
                    if output is not None:
                        output.copy_(result)


def _frozen(tensor):
    """A kernel is given a card's tensor by address, and a host's scalar by value."""
    return tensor.detach().clone() if place_of(tensor) == HOST else tensor.detach()


def _written(event):
    if event.kind == "launch":
        return tensors_in((event.args, event.kwargs))
    arguments = event.function._schema.arguments
    given = dict(zip((argument.name for argument in arguments), event.args, strict=False))
    names = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
    return tensors_in([(given | event.kwargs).get(name) for name in names])


def _queue():
    if _now.stream not in _now.caught_up:
        raise AssertionError("this stream races with another, for which it has not waited")
    _now.caught_up = {_now.stream}


def _watch(event, proceed):
    if _now.graph:
        return _now.graph.record(event, proceed)
    if event.kind != "wait":
        _queue()
    elif _now.sync_debug_mode:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
    return proceed()


def _require_capturable(optimizer, args, kwargs):
    if not all(group.get("capturable", True) for group in optimizer.param_groups):
        raise RuntimeError("Attempting CUDA graph capture of step(), but capturable is False")


def _by_reported_device(lists, with_indices=False):
    """torch groups an optimiser's tensors in C++, which sees only the CPU."""
    groups = _group(lists, with_indices).items()
    return {(group[0][0][0].device, dtype): group for (_, dtype), group in groups}


@contextmanager
def _capture(graph, pool=None, stream=None, capture_error_mode="global"):
    wait("synchronize")
    with (
        patch.multiple(_now, graph=graph, stream=stream or Stream()),
        register_optimizer_step_pre_hook(_require_capturable),
    ):
        try:
            yield
        finally:
            graph.undo()
    if graph.invalid:
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
    graph.complete = True


@contextmanager
def streams_and_graphs():
    answers = {
        "Stream": Stream,
        "stream": lambda stream: patch.object(_now, "stream", stream),
        "current_stream": lambda device=None: _now.stream,
        "CUDAGraph": Graph,
        "graph": _capture,
        "is_current_stream_capturing": lambda: _now.graph is not None,
        "get_sync_debug_mode": lambda: _now.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(_now, "sync_debug_mode", mode),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **answers))
        stack.enter_context(patch.object(_now, "caught_up", {_now.stream}))
        stack.enter_context(patch.object(Optimizer, GROUPER, staticmethod(_by_reported_device)))
        stack.enter_context(hooked(_watch))
        side_stream.cache_clear()  # a real stream and ours must not meet
        stack.callback(side_stream.cache_clear)
        yield
