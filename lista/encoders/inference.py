"""The fast path: when it is safe, and how gradients get through it."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lista._core.storage import Tensors
from lista.kernels import backend
from lista.kernels.layers import Layers
from lista.kernels.program import Program, Unroll, record

_PLAIN = (Tensor, torch.nn.Parameter)


class Network:
    """An encoder's layers, apart from its weights."""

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

    def in_torch(self, x: Tensor, weights: Tensors) -> Tensor:
        dtype = next(weight.dtype for weight in weights.values() if weight.is_floating_point())
        # Scale in the wider of the two types, where data of any size fits.
        wide = torch.promote_types(x.dtype, dtype)
        codes = self.unroll(Layers(self.positive), (x.to(wide) * self.scales[0]).to(dtype), weights)
        return codes.to(wide) * self.scales[1]

    def program(self, n_features: int, weights: Tensors) -> Program | None:
        key = n_features, *(weight.shape for weight in weights.values())
        if key not in self.programs:
            shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
            self.programs[key] = record(self.unroll, shapes, n_features, self.positive)
        return self.programs[key]

    def fused(self, x: Tensor, weights: Tensors) -> Tensor:
        if (program := self.program(x.shape[-1], weights)) is None:
            codes = None
        elif x.dtype is torch.float32 and all(1e-30 < scale < 1e30 for scale in self.scales):
            codes = backend.attempt("run_program", x, weights, program, *self.scales)
        else:
            signals = (x.double() * self.scales[0]).float()
            codes = backend.attempt("run_program", signals, weights, program, 1.0, 1.0)
            codes = codes if codes is None else codes.double().mul_(self.scales[1])
        return self.in_torch(x, weights) if codes is None else codes

    def __call__(self, x: Tensor, weights: Tensors, training: bool) -> Tensor:
        if torch.compiler.is_compiling() or not _can_fuse(x, weights):
            return self.in_torch(x, weights)
        if not torch.is_grad_enabled() or not any(t.requires_grad for t in (x, *weights.values())):
            return self.fused(x, weights)
        # In the first two cases a backward pass is all but certain.
        if training or x.requires_grad or self.program(x.shape[-1], weights) is None:
            return self.in_torch(x, weights)
        return _Recomputed.apply(self, list(weights), x, *weights.values())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"programs": {}}  # they are laid out for this processor


def _can_fuse(x: Tensor, weights: Tensors) -> bool:
    """Whether nothing is watching the operations, and the weights suit the kernels."""
    on_cpu = x.is_cpu
    return (
        type(x) in _PLAIN
        and not torch.jit.is_tracing()
        and not torch.is_autocast_enabled("cpu" if on_cpu else "cuda")
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and forward_ad._current_level < 0
        and x.numel() > 0
        and all(
            type(weight) in _PLAIN and weight.dtype is torch.float32 and weight.is_cpu == on_cpu
            for weight in weights.values()
        )
    )


class _Recomputed(torch.autograd.Function):
    """The fast forward pass; should a gradient be asked for after all, torch runs it again."""

    @staticmethod
    def forward(context: Any, network: Network, names: list[str], *tensors: Tensor) -> Tensor:
        context.network, context.names = network, names
        context.save_for_backward(*tensors)
        return network.fused(tensors[0], dict(zip(names, tensors[1:], strict=True)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        higher_order = torch.is_grad_enabled()
        with torch.enable_grad():
            # Views, so that a weight derived from another is not counted toward it twice.
            x, *weights = tensors = [tensor.view_as(tensor) for tensor in context.saved_tensors]
            codes = context.network.in_torch(x, dict(zip(context.names, weights, strict=True)))
            wanted = [tensor for tensor in tensors if tensor.requires_grad]
            found = iter(
                torch.autograd.grad(
                    codes, wanted, gradient.to(codes), create_graph=higher_order, allow_unused=True
                )
            )
        return None, None, *(next(found) if tensor.requires_grad else None for tensor in tensors)
