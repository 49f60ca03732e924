"""Python's side of torch: report each tensor's card, and turn `device=` into a place."""

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device

from tests.simulated_gpu.copies import move
from tests.simulated_gpu.counts import wait
from tests.simulated_gpu.machine import HOST, changed, machine
from tests.simulated_gpu.placement import place_named, place_of, put, tensors_in

CPU = torch.device("cpu")
FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
UNCHANGED = {torch._C._nn._parse_to, Tensor.size, Tensor.dim, Tensor.stride, Tensor.__len__}


class Calls(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in UNCHANGED:
            return function(*args, **kwargs)
        if getattr(function, "__name__", "") == "__get__":
            return _attribute(function, *args)
        return SPECIAL.get(function, _ordinary)(function, args, kwargs)


def _attribute(getter, tensor):
    name = getattr(getter.__self__, "__name__", "")
    if name in ("device", "is_cpu", f"is_{machine.kind}") and (place := place_of(tensor)) >= 0:
        return torch.device(machine.kind, place) if name == "device" else name != "is_cpu"
    return getter(tensor)


def _ordinary(function, args, kwargs):
    place, device = max(map(place_of, tensors_in(args)), default=HOST), kwargs.get("device")
    if device is None and function in default_device._device_constructors():
        device = default_device.CURRENT_DEVICE  # torch.set_default_device
    if device is not None and str(device) != "meta":
        place, kwargs = place_named(device), kwargs | {"device": CPU}
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    if function in FROM_DATA:
        return _from_data(function, args, kwargs, place)
    generator = kwargs.get("generator")
    if generator is not None and place >= 0 and generator.device.type != machine.kind:
        raise RuntimeError(f"Expected a '{machine.kind}' device type for generator")
    with changed(place_of_new_tensors=place):
        if place >= 0 and torch.is_autocast_enabled(machine.kind):
            with torch.autocast("cpu", torch.get_autocast_dtype(machine.kind)):
                return function(*args, **kwargs)
        return function(*args, **kwargs)


def _from_data(function, args, kwargs, place):
    if function is Tensor.new_tensor:
        kwargs = {"dtype": args[0].dtype, "device": CPU} | kwargs
        function, args = torch.tensor, args[1:]
    with changed(place_of_new_tensors=HOST):
        return move(function(*args, **kwargs), place)


def _device(function, args, kwargs):
    index_alone = len(args) == 1 and isinstance(args[0], int)
    return function(machine.kind, *args) if index_alone else function(*args, **kwargs)


def _to(function, args, kwargs):
    tensor, *rest = args
    options = {key: kwargs[key] for key in ("copy", "memory_format") if key in kwargs}
    if rest and isinstance(rest[0], Tensor):
        later = kwargs.get("non_blocking", False)
        return move(tensor, place_of(rest[0]), rest[0].dtype, later, **options)
    wanted = {key: value for key, value in kwargs.items() if key != "copy"}
    device, dtype, non_blocking, _ = torch._C._nn._parse_to(*rest, **wanted)
    if device is not None and device.type == "meta":
        return function(*args, **kwargs)
    place = place_of(tensor) if device is None else place_named(device)
    return move(tensor, place, dtype, non_blocking, **options)


def _to_card(function, args, kwargs):
    device = args[1] if len(args) > 1 else kwargs.get("device")
    place = place_named("cuda" if device is None else device)
    return move(args[0], place, non_blocking=kwargs.get("non_blocking", False))


def _to_python(function, args, kwargs):
    if place_of(args[0]) < 0:
        return function(*args, **kwargs)
    if function is not Tensor.tolist and not kwargs.get("force"):
        raise TypeError(f"can't convert {machine.kind} device type tensor to numpy")
    return function(move(args[0].detach(), HOST), **kwargs)


def _index(function, args, kwargs):
    indices = args[1] if isinstance(args[1], tuple) else (args[1],)
    if place_of(args[0]) == HOST and any(place_of(t) >= 0 and t.ndim for t in tensors_in(indices)):
        raise RuntimeError("indices should be either on cpu or on the same device")
    if place_of(args[0]) >= 0 and any(isinstance(part, np.ndarray | list) for part in indices):
        wait("upload")
    return _ordinary(function, args, kwargs)


SPECIAL = {
    torch.device: _device,
    Tensor.to: _to,
    Tensor.cuda: _to_card,
    Tensor.cpu: lambda function, args, kwargs: move(args[0], HOST),
    Tensor.pin_memory: lambda function, args, kwargs: args[0].clone(),
    # It copies the storage, unseen by the dispatcher.
    Tensor.__deepcopy__: lambda function, args, kwargs: put(function(*args), place_of(args[0])),
    **dict.fromkeys([Tensor.numpy, Tensor.__array__, Tensor.tolist], _to_python),
    **dict.fromkeys([Tensor.__getitem__, Tensor.__setitem__], _index),
}
