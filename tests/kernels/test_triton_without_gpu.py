from pathlib import Path

import pytest

from tests.helpers import ROOT, python

triton = pytest.importorskip("triton", reason="torch installs Triton on Linux only")


def test_kernels_match_the_reference_in_the_interpreter():
    tests = Path(__file__).with_name("test_triton.py")
    report = python(
        "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", tests, cwd=ROOT, TRITON_INTERPRET="1"
    )
    assert " passed" in report and "skipped" not in report


def variants():
    from lista.kernels.gpu import active_set, coordinate_descent, layers

    for block, warps in (4, 1), (2048, 4):
        yield coordinate_descent.descent_kernel, "*fp32 " * 4 + "i32 " * 3, {"BLOCK": block}, warps
        constants = {"BLOCK": block, "TILE": active_set.TILE_ENTRIES // block}
        yield active_set.pivot_kernel, "*fp64 " * 5 + "i32 fp32 i32", constants, 4
    kinds = sum(kind << 2 * place for place, kind in enumerate([0, 1, 2, 2, 2, 3]))
    types = "*fp32 " * 5 + "fp32 " + "*fp32 " * 4 + "fp32 i32 i32"
    yield layers.mix_kernel, types, {"KINDS": kinds, "BLOCK": layers.BLOCK}, 4


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile(capability):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    for kernel, types, constants, warps in variants():
        constants |= {"POSITIVE": capability == 90}
        signature = dict(
            zip(kernel.arg_names, types.split() + ["constexpr"] * len(constants), strict=True)
        )
        source, target = ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32)
        compiled = triton.compile(source, target=target, options={"num_warps": warps})
        assert f"sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"]
