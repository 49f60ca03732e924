"""Copies between the host and the cards."""

import torch

from tests.simulated_gpu.counts import count_operation, wait
from tests.simulated_gpu.machine import ANYWHERE, HOST, Event, submit, unwatched
from tests.simulated_gpu.placement import place_of, put, stored_bytes


def transfer(function, args, tensor, places, non_blocking):
    """Does `function(*args)`, which copies `tensor` between the two `places`."""
    name = "upload" if places[0] == HOST else "download" if places[1] == HOST else "peer copy"

    def proceed():
        with unwatched():
            count_operation(name, bytes_copied=stored_bytes(tensor))
            return function(*args)

    result = submit(Event("copy", name, function, args, {}), proceed)
    if HOST in places and not non_blocking:
        wait(name)
    return result


def move(tensor, place, dtype=None, non_blocking=False, **options):
    """`Tensor.to`; the options are `copy` and `memory_format`."""
    source, dtype = place_of(tensor), dtype or tensor.dtype
    if source == place or (source == ANYWHERE and place >= 0):
        return tensor.to(dtype=dtype, **options)
    return _Move.apply(tensor, place, dtype, non_blocking, options | {"copy": True})


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, place, dtype, non_blocking, options):
        source = max(place_of(tensor), HOST)
        context.origin = source, tensor.dtype

        def copy(tensor):
            return tensor.to(dtype=dtype, **options)

        if source == place:
            with unwatched():
                return copy(tensor)
        return put(transfer(copy, (tensor,), tensor, (source, place), non_blocking), place)

    @staticmethod
    def backward(context, gradient):
        return move(gradient, *context.origin), None, None, None, None
