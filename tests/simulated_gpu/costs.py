"""The arithmetic and the memory traffic of an ATen operation, by the textbook's formulas."""

import torch

from tests.simulated_gpu.placement import stored_bytes

aten = torch.ops.aten
PRODUCTS = {aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.addmm_, aten.addmv}
PRODUCTS |= {aten.baddbmm, aten.baddbmm_, aten._addmm_activation}
GATHERS = {aten.index, aten.gather, aten.index_select, aten.embedding}
NO_ARITHMETIC = GATHERS | {aten.clone, aten.cat, aten.stack, aten.zeros, aten.zeros_like}
NO_ARITHMETIC |= {aten.new_zeros, aten.zero_, aten.fill_, aten.index_put_, aten.scatter_}
# Times n^3, for each n by n matrix.
FACTORINGS = {aten.linalg_cholesky_ex: 1 / 3, aten._linalg_eigh: 9, aten._linalg_svd: 21}
FACTORINGS |= {aten.linalg_inv_ex: 2, aten._linalg_solve_ex: 2 / 3, aten.linalg_qr: 8 / 3}


def costs(operation, args, inputs, outputs):
    """As keywords for `count_operation`."""
    touched = [*(inputs[1:] + outputs if operation in GATHERS else inputs), *outputs]
    amounts = {"bytes_moved": sum(map(stored_bytes, touched))}
    types = {tensor.dtype for tensor in touched if tensor.is_floating_point()}
    if types and outputs and operation not in NO_ARITHMETIC:
        key = "float64_flops" if torch.float64 in types else "other_flops"
        amounts[key] = _flops(operation, args, touched, outputs[0])
    return amounts


def _flops(operation, args, touched, result):
    if operation in PRODUCTS:
        return 2 * result.numel() * args[-2].shape[-1]
    if operation in FACTORINGS:
        return FACTORINGS[operation] * args[0].numel() * min(args[0].shape[-2:])
    if operation is aten.linalg_solve_triangular:
        return result.numel() * args[0].shape[-1]
    if operation is aten.cholesky_solve:
        return 2 * result.numel() * args[1].shape[-1]
    if operation is aten.convolution:
        return 2 * (args[0] if args[6] else result).numel() * args[1][0].numel()
    return max(tensor.numel() for tensor in touched)
