"""Gradients and bfloat16 products on awkward sizes. `.ci/kernels` repeats this at each width."""

import multiprocessing
import os
import threading

import pytest
import torch
from torch.autograd.functional import hessian, jacobian
from torch.utils.checkpoint import checkpoint

from lista.encoders import ARCHITECTURES
from lista.encoders.inference import rough_gradients
from lista.kernels import backend
from lista.kernels.cpu import simd
from lista.kernels.cpu.threads import run_among_torch
from tests.helpers import gaussian
from tests.kernels.test_cpu_kernels import shapes

LARGE = [(131, 513, 35), (300, 40, 1030)]  # several blocks of rows, and of the inner axis


def test_a_steady_product_is_the_same_in_any_batch():
    generator = torch.Generator().manual_seed(0)
    for n_rows, inner, columns in [*shapes("rough"), *LARGE, (17, 1030, 70), (0, 3, 2)]:
        rows, layouts = torch.randn(n_rows, inner, generator=generator), {}
        matrix = torch.randn(inner, columns, generator=generator)
        rows[1:2, -1] = torch.nan  # which must stay in its own row
        found = backend.run("steady_product", rows, matrix, layouts)
        expected = (rows.double() @ matrix.double()).float()
        torch.testing.assert_close(found, expected, atol=3e-4, rtol=0, equal_nan=True)
        for part in slice(0, 1), slice(2, 35), slice(n_rows // 2 + 2, None):
            assert backend.run("steady_product", rows[part], matrix, layouts).equal(found[part])


def case(arch, shape, **options):
    x, atoms = gaussian(*shape)
    encoder = ARCHITECTURES[arch](atoms, 0.05, 2, **options)
    return encoder, torch.tensor(x, dtype=torch.float32)


def in_torch(encoder):
    return lambda x: encoder.network.in_torch(x, encoder.derive())


def gradients(encoder, coder, x):
    codes, wanted = coder(x), [t for t in (x, *encoder.parameters()) if t.requires_grad]
    aims = torch.linspace(-1, 2, codes.numel()).view_as(codes)
    # A code at its threshold may fall on either side, so its gradient counts by its size.
    return torch.autograd.grad((aims * codes).square().sum(), wanted, materialize_grads=True)


def assert_near(found, expected, tolerance):
    scale = max(0.1, *(part.norm() for part in expected))  # some gradients cancel to all but zero
    for ours, plain in zip(found, expected, strict=True):
        assert ours.dist(plain) <= tolerance * (plain.norm() + 0.1 * scale)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_gradients_match_torch_on_every_shape(arch, threads):
    for number, shape in enumerate([*shapes(arch)[::2], *LARGE]):
        threads(1 + number % 3)
        encoder, x = case(arch, shape, positive=number % 3 == 0)
        x.requires_grad_(number % 2 == 0)
        if number % 4 == 2:
            next(encoder.parameters()).requires_grad_(False)
        expected = gradients(encoder, in_torch(encoder), x)
        assert_near(gradients(encoder, encoder, x), expected, 2e-3)


@pytest.mark.parametrize("arch", ["admm", "tied_admm", "lfista", "lista_cp"])
def test_autocast_rounds_only_the_products(arch):
    for shape in [*shapes("autocast", arch)[3::3], *LARGE]:
        encoder, x = case(arch, shape)
        exact, frozen = encoder(x), encoder.network.frozen(encoder.derive())
        with torch.autocast("cpu", torch.float16):
            assert encoder(x).equal(exact)
        with torch.autocast("cpu", torch.bfloat16):
            codes, found = encoder(x), gradients(encoder, encoder, x)
            assert frozen(x).equal(codes) and frozen(x[-1:]).equal(codes[-1:])
        assert frozen(x).equal(exact) and codes.equal(exact) != simd.FAST_BFLOAT16
        assert_near([codes], [exact], 0.02)
        assert_near(found, gradients(encoder, in_torch(encoder), x), 0.1)


def test_rough_gradients_leave_the_codes_exact():
    encoder, x = case("admm", (70, 130, 67))
    exact, expected = encoder(x), gradients(encoder, encoder, x)
    with rough_gradients():
        codes, found = encoder(x), gradients(encoder, encoder, x)
    assert codes.equal(exact) and found[0].equal(expected[0]) != simd.FAST_BFLOAT16
    assert_near(found, expected, 0.02)


def test_gradients_of_gradients_in_batches_and_through_a_checkpoint():
    encoder, x = case("admm", (5, 9, 4))
    plain, x = in_torch(encoder), x.requires_grad_()
    for coder in encoder, lambda rows: checkpoint(encoder, rows, use_reentrant=False):
        assert_near(gradients(encoder, coder, x), gradients(encoder, plain, x), 1e-4)
    torch.testing.assert_close(jacobian(encoder, x, vectorize=True), jacobian(plain, x))
    found, expected = (hessian(lambda x, f=f: f(x).square().sum(), x) for f in (encoder, plain))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_torchs_threads_share_the_chunks_and_pass_errors_on(threads):
    threads(2)
    both = threading.Barrier(2)
    run_among_torch(lambda rows: both.wait(timeout=30), 4, 2)
    with pytest.raises(ZeroDivisionError):
        run_among_torch(lambda rows: 1 / (rows.start - 6), 10, 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_does_not_wait_for_the_threads_that_it_lost(threads):
    threads(2)
    run_among_torch(lambda rows: None, 4, 2)
    child = multiprocessing.get_context("fork").Process(
        target=run_among_torch, args=(str, 4, 2), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0
