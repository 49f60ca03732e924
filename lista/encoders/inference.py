"""The fast path: when it is safe, and how gradients get through it."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lista._core.storage import Tensors
from lista.kernels import backend
from lista.kernels.layers import Layers
from lista.kernels.program import Program, Unroll, record

_PLAIN = (Tensor, torch.nn.Parameter)

Scales = Sequence[float]  # of the signals, and of the codes

_roughly = ContextVar("rough gradients", default=False)


@contextlib.contextmanager
def rough_gradients() -> Iterator[None]:
    """Codes found in here are in full precision, but their gradients are only for an optimiser.

    They may have only two digits, and they feel the jump in `select`.
    """
    token = _roughly.set(True)
    try:
        yield
    finally:
        _roughly.reset(token)


class Network:
    """An encoder's layers, apart from its weights."""

    is_frozen = False

    def __init__(
        self,
        unroll: Unroll,
        depth: int,
        options: dict[str, Any],
        positive: bool,
        scales: list[float],
    ) -> None:
        self.unroll = functools.partial(unroll, depth=depth, **options)
        self.positive, self.scales = positive, scales
        self.programs: dict[tuple[Any, ...], Program | None] = {}

    def in_torch(self, x: Tensor, weights: Tensors, scales: Scales | None = None) -> Tensor:
        scale_in, scale_out = scales or self.scales
        dtype = next(weight.dtype for weight in weights.values() if weight.is_floating_point())
        # Scale in the wider of the two types, where data of any size fits.
        wide = torch.promote_types(x.dtype, dtype)
        layers = Layers(self.positive, not torch.compiler.is_compiling() and _roughly.get())
        codes = self.unroll(layers, (x.to(wide) * scale_in).to(dtype), weights)
        return codes.to(wide) * scale_out

    def program(self, n_features: int, weights: Tensors) -> Program | None:
        key = n_features, *(weight.shape for weight in weights.values())
        if key not in self.programs:
            shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
            program = record(self.unroll, shapes, n_features, self.positive)
            self.programs[key] = program and program._replace(frozen=self.is_frozen)
        return self.programs[key]

    def frozen(self, weights: Tensors) -> Callable[[Tensor], Tensor]:
        """A coder of rows that lays the weights out only once, so they must not change."""
        twin, weights = copy.copy(self), {name: value.detach() for name, value in weights.items()}
        twin.is_frozen = True
        return functools.partial(twin, weights=weights, training=False)

    def __call__(
        self, x: Tensor, weights: Tensors, training: bool, scales: Scales | None = None
    ) -> Tensor:
        scales = scales or self.scales
        if not _can_fuse(x, weights) or (program := self.program(x.shape[-1], weights)) is None:
            return self.in_torch(x, weights, scales)
        if x.dtype is not torch.float64 and all(1e-30 < scale < 1e30 for scale in scales):
            return self._fused(x.float(), weights, program, scales, training)
        signals = (x.double() * scales[0]).float()
        return self._fused(signals, weights, program, (1.0, 1.0), training).double() * scales[1]

    def _fused(
        self, x: Tensor, weights: Tensors, program: Program, scales: Scales, training: bool
    ) -> Tensor:
        tensors = x, *weights.values()
        tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        if tracked and (training or x.requires_grad):  # a backward pass is all but certain
            found = backend.attempt("run_for_gradients", x, weights, program, *scales)
        else:
            with torch.no_grad() if tracked else contextlib.nullcontext():
                codes = backend.attempt("run_program", x, weights, program, *scales)
            found = None if codes is None else (codes, None, None)
        if found is None:
            return self.in_torch(x, weights, scales)
        if not tracked:
            return found[0]
        in_torch = functools.partial(self.in_torch, scales=scales)
        return _Tracked.apply(found, in_torch, list(weights), *tensors)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"programs": {}}  # they are laid out for this processor


def _can_fuse(x: Tensor, weights: Tensors) -> bool:
    """Whether nothing is watching the operations, and the weights suit the kernels."""
    device = x.device
    return (
        not torch.compiler.is_compiling()
        and type(x) in _PLAIN
        and (x.is_cuda or x.is_cpu)
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._functorch.is_legacy_batchedtensor(x)
        and not torch._C._len_torch_dispatch_stack()
        and forward_ad._current_level < 0
        and x.numel() > 0
        and all(
            type(weight) in _PLAIN and weight.dtype is torch.float32 and weight.device == device
            for weight in weights.values()
        )
    )


class _Tracked(torch.autograd.Function):
    """Gives a kernel's codes gradients: by a kernel too, or else torch runs the layers again."""

    @staticmethod
    def forward(
        context: Any, found: Any, in_torch: Any, names: list[str], *tensors: Tensor
    ) -> Tensor:
        codes, kept, context.done = found
        context.in_torch, context.names, context.roughly = in_torch, names, _roughly.get()
        context.save_for_backward(kept, *tensors)
        return codes

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (kept, *tensors), higher_order = context.saved_tensors, torch.is_grad_enabled()
        if kept is not None and not higher_order and _can_fuse(gradient, {}):
            weights = dict(zip(context.names, tensors[1:], strict=True))
            arguments = gradient, weights, kept, context.done, context.roughly
            if gradients := backend.attempt("run_backward", *arguments):
                return None, None, None, *gradients
        with torch.enable_grad():
            # Views, so that a weight derived from another is not counted toward it twice.
            x, *views = tensors = [tensor.view_as(tensor) for tensor in tensors]
            codes = context.in_torch(x, dict(zip(context.names, views, strict=True)))
            wanted = [tensor for tensor in tensors if tensor.requires_grad]
            found = iter(
                torch.autograd.grad(
                    codes, wanted, gradient.to(codes), create_graph=higher_order, allow_unused=True
                )
            )
        return None, None, None, *(next(found) if t.requires_grad else None for t in tensors)
