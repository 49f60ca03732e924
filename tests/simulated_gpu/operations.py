"""ATen's side of torch: carry places through each operation, and refuse what CUDA refuses."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tests.simulated_gpu.copies import transfer
from tests.simulated_gpu.costs import PRODUCTS, costs
from tests.simulated_gpu.counts import count_operation, wait
from tests.simulated_gpu.machine import ANYWHERE, HOST, Event, machine, submit
from tests.simulated_gpu.placement import place_of, put, stored_bytes, tensors_in

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host needs a value, the size of the result, or the status of a factoring.
WAITING = {aten._local_scalar_dense, aten.is_nonzero, aten.equal, aten.nonzero, aten.bincount}
WAITING |= {aten.masked_select, aten._unique2, aten.unique_consecutive, aten.unique_dim}
WAITING |= {aten._linalg_eigh, aten._linalg_svd, aten._linalg_check_errors, aten._to_sparse_csr}
EMPTY = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.new_empty_strided}
NO_KERNEL = EMPTY | {aten._unsafe_view, aten._local_scalar_dense, aten._linalg_check_errors}
POISONED_BYTES = 2**24  # filling larger scratch would only cost time


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return _dispatch(function, args, kwargs or {})


def _dispatch(function, args, kwargs):
    operation, inputs = function.overloadpacket, list(tensors_in((args, kwargs)))
    if operation is aten.lift_fresh and not args[0].ndim and machine.place_of_new_tensors >= 0:
        put(args[0], ANYWHERE)  # a Python number, made a tensor where it is used
    if function.namespace != "aten" or function.is_view:
        return function(*args, **kwargs)
    places = [place_of(tensor) for tensor in inputs]
    place = max(places, default=machine.place_of_new_tensors)
    if place < 0:
        result = function(*args, **kwargs)
        return _placed(result, inputs, ANYWHERE) if ANYWHERE in (place, *places) else result
    if operation is aten.copy_ and ANYWHERE not in places and places[0] != places[1]:
        if args[1].ndim or places[0] == HOST:
            return transfer(function, args, args[1], places[::-1], any(args[2:]))
    else:
        _check(function, args, inputs, places, place)

    def proceed():
        result = _placed(_compute(function, args, kwargs), inputs, place)
        if operation not in NO_KERNEL:
            outputs = list(tensors_in(result)) or inputs[:1]
            count_operation(operation.__name__, **costs(operation, args, inputs, outputs))
        return result

    if operation in NO_KERNEL:
        return proceed()
    return submit(Event("operation", operation.__name__, function, args, kwargs), proceed)


def _placed(result, inputs, place):
    for tensor in tensors_in(result):
        if not any(tensor is given for given in inputs):
            put(tensor, place)
    return result


def _check(function, args, inputs, places, place):
    operation = function.overloadpacket
    indices = list(tensors_in(args[1])) if operation in INDEXING else []
    for tensor, where in zip(inputs, places, strict=True):
        scalar = not tensor.ndim and not (tensor is args[0] and function._schema.is_mutable)
        excused = where == HOST and (scalar or any(tensor is index for index in indices))
        if where not in (place, ANYWHERE) and not excused:
            raise RuntimeError(f"Expected all tensors to be on the same device: {function}")
    if operation in PRODUCTS and not (inputs[0].is_floating_point() or inputs[0].is_complex()):
        raise RuntimeError(f"{operation.__name__}_cuda not implemented for {inputs[0].dtype}")
    if operation in WAITING or any(i.dtype is torch.bool or place_of(i) == HOST for i in indices):
        wait(operation.__name__)


def _compute(function, args, kwargs):
    """The CPU's result, made worse wherever a GPU's is known to be."""
    operation = function.overloadpacket
    if operation in PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
        args = *args[:-2], *map(_as_tf32, args[-2:])
    result = function(*args, **kwargs)
    if operation in EMPTY and result.is_floating_point() and stored_bytes(result) < POISONED_BYTES:
        result.fill_(torch.nan)
    if operation is aten.linalg_cholesky_ex:  # cuSOLVER leaves NaN from the failed pivot on
        factor, failed = result[0], result[1][..., None]
        late = (failed > 0) & (torch.arange(factor.shape[-1]) >= failed - 1)
        factor.masked_fill_((late[..., :, None] & late[..., None, :]).tril(), torch.nan)
    return result


def _as_tf32(matrix: Tensor):
    if matrix.dtype is not torch.float32 or matrix.layout is not torch.strided:
        return matrix
    return ((matrix.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
