"""The fast path: when it is safe, and how gradients get through it."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from lista._core.storage import Tensors
from lista.kernels.cpu import jit
from lista.kernels.cpu.program import Program
from lista.kernels.dispatch import FusedLayers
from lista.kernels.layers import Layers

_PLAIN = (Tensor, torch.nn.Parameter)


class Network:
    """An encoder's layers, apart from its weights."""

    def __init__(
        self, unroll: Any, depth: int, options: dict[str, Any], positive: bool, scales: list[float]
    ) -> None:
        self.unroll = functools.partial(unroll, depth=depth, **options)
        self.positive, self.scales = positive, scales
        self.programs: dict[tuple[Any, ...], Program] = {}

    def in_torch(self, x: Tensor, weights: Tensors, layers: type[Layers] = Layers) -> Tensor:
        dtype = next(iter(weights.values())).dtype
        # Scale in the wider of the two types, where data of any size fits.
        wide = torch.promote_types(x.dtype, dtype)
        codes = self.unroll(layers(self.positive), (x.to(wide) * self.scales[0]).to(dtype), weights)
        return codes.to(wide) * self.scales[1]

    def program(self, n_features: int, shapes: dict[str, tuple[int, ...]]) -> Program:
        key = n_features, *shapes.values()
        if key not in self.programs:
            self.programs[key] = Program(self.unroll, shapes, n_features, self.positive)
        return self.programs[key]

    def fused(self, x: Tensor, weights: Tensors) -> Tensor:
        if x.is_cuda:
            return self.in_torch(x, weights, FusedLayers)
        arrays = {name: _kernel_array(weight) for name, weight in weights.items()}
        program = self.program(x.shape[-1], {name: array.shape for name, array in arrays.items()})
        if x.dtype is torch.float32 and all(1e-30 < scale < 1e30 for scale in self.scales):
            return torch.from_numpy(program.run(_kernel_array(x), arrays, *self.scales))
        signals = _kernel_array((x.double() * self.scales[0]).float())
        return (
            torch.from_numpy(program.run(signals, arrays, 1.0, 1.0)).double().mul_(self.scales[1])
        )

    def __call__(self, x: Tensor, weights: Tensors, training: bool) -> Tensor:
        if torch.compiler.is_compiling() or not _can_fuse(x, weights):
            return self.in_torch(x, weights)
        if not torch.is_grad_enabled() or not any(t.requires_grad for t in (x, *weights.values())):
            return self.fused(x, weights)
        if training or x.requires_grad:  # a backward pass is all but certain
            return self.in_torch(x, weights)
        return _Recomputed.apply(self, list(weights), x, *weights.values())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"programs": {}}  # they are laid out for this processor


def _kernel_array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().numpy() if tensor.requires_grad else tensor.numpy())


def _can_fuse(x: Tensor, weights: Tensors) -> bool:
    """Whether nothing is watching the operations, and the kernels have this device and type."""
    on_cpu = x.is_cpu
    return (
        type(x) in _PLAIN
        and (jit.ENABLED if on_cpu else x.is_cuda)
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
