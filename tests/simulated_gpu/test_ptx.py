"""Kernels run from their PTX: right ones give right answers, and planted faults are caught."""

import pytest
import torch

from tests.simulated_gpu import KernelFault, counting, simulated_gpu

planted = pytest.importorskip("tests.simulated_gpu.planted_kernels", reason="needs Triton")


@pytest.fixture(autouse=True)
def gpu():
    with simulated_gpu():
        yield


def ramp(size, dtype=torch.float32):
    return torch.arange(size, dtype=dtype, device="cuda")


@pytest.mark.parametrize("warps", [1, 4])
def test_a_missing_barrier_is_a_race_even_within_a_warp(warps):
    values = ramp(size := 32 * warps)
    planted.permute[(1,)](values, N=size, BARRIER=True, num_warps=warps)
    assert values[(ramp(size, torch.int64) * 5 + 3) % size].equal(ramp(size))
    with pytest.raises(KernelFault, match=r"race .*planted_kernels.py:\d+"):
        planted.permute[(1,)](values, N=size, BARRIER=False, num_warps=warps)


def test_blocks_must_keep_to_their_own_cells_and_within_bounds():
    values = ramp(10)
    planted.fill[(2,)](values, 5, 5, N=128)
    assert values.tolist() == [0] * 5 + [1] * 5
    with pytest.raises(KernelFault, match="race"):
        planted.fill[(2,)](values, 5, 4, N=128)
    with pytest.raises(KernelFault, match="out of bounds"):
        planted.fill[(2,)](values, 5, 6, N=128)
    with pytest.raises(ValueError, match="cpu tensor"):
        planted.fill[(2,)](values.cpu(), 5, 5, N=128)


def test_threads_disagree_on_an_argmax_over_nan():
    values = ramp(32)
    planted.wait_for_the_largest[(1,)](values, N=32, num_warps=1)
    values[5] = torch.nan
    with pytest.raises(KernelFault, match="divergence"):
        planted.wait_for_the_largest[(1,)](values, N=32, num_warps=1)


def test_a_kernel_is_counted():
    values = ramp(128, torch.float64)
    with counting() as counts:
        planted.multiply_add[(1,)](values, N=128)
    assert (counts.operations, counts.float64_flops, counts.kernel_bytes) == (1, 256, 2048)
    assert values[-1] == 127 * 128


@pytest.mark.parametrize(
    ("dtype", "precision", "least", "most"),
    [
        (torch.float32, "ieee", 0, 1e-6),
        (torch.float32, "tf32", 1e-4, 2e-3),
        (torch.float16, "tf32", 1e-4, 1e-3),
        (torch.bfloat16, "tf32", 1e-3, 1e-2),
    ],
)
def test_products_round_as_their_type_does(dtype, precision, least, most):
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.randn(s, generator=generator).to(dtype) for s in [(32, 96), (96, 32)])
    found, exact = torch.empty(32, 32, dtype=dtype, device="cuda"), left.double() @ right.double()
    planted.product[(1,)](found, left.cuda(), right.cuda(), 96, N=32, PRECISION=precision)
    assert least <= (found.cpu() - exact).norm() / exact.norm() <= most


def test_spills_are_reported():
    from tests.simulated_gpu.compiling import compile_launch, resources

    for size, spills in (1024, False), (4096, True):
        arguments = (ramp(size, torch.float64), 2), {"N": size, "num_warps": 1}
        used = resources(compile_launch(planted.hoard, *arguments, (7, 5)))
        assert bool(used.spilled_bytes) == spills
