"""Kernels as the library uses them, from their PTX, and the trial that each must pass."""

from functools import partial

import numpy as np
import pytest
import torch

import lista
from lista.encoders import ARCHITECTURES
from lista.kernels import backend
from lista.training.checkpoints import Checkpoints
from tests.helpers import gaussian, textbook_gap
from tests.simulated_gpu import counting, hooked, simulated_gpu
from tests.simulated_gpu.machine import CARDS, unwatched
from tests.simulated_gpu.placement import tensors_in

pytest.importorskip("triton", reason="torch installs Triton on Linux only")

X, ATOMS = gaussian(5, 37, 13)


@pytest.fixture(autouse=True)
def card(allow_numba):
    allow_numba(False)
    with simulated_gpu(), torch.no_grad():
        yield
    lista.clear_cache()


@pytest.fixture
def untried(monkeypatch):
    monkeypatch.setattr(backend, "passed", set())


def encoder_and_rows(arch="lista", depth=2):
    encoder = ARCHITECTURES[arch](ATOMS, 0.1, depth).cuda()
    return encoder, torch.tensor(X, dtype=torch.float32, device="cuda")


def eager(encoder, x):
    return encoder.network.in_torch(x, encoder.derive())


def test_a_layer_is_one_launch():
    found = []
    for depth in 2, 5:
        encoder, x = encoder_and_rows(depth=depth)
        torch.testing.assert_close(encoder(x), eager(encoder, x))
        with counting() as counts:
            encoder(x)
        found.append(counts.operations)
        assert not counts.waits
    assert found[1] - found[0] == 3


def test_a_dictionary_step_waits_once(monkeypatch):
    def note(_):
        waits.append(counts.waits)

    waits = []
    monkeypatch.setattr(Checkpoints, "due", note)
    with counting() as counts:
        found = lista.learn_dictionary(X, 3, 0.1, steps=12, device="cuda")
    by_step = np.diff(waits)  # capturing and checking the graph wait too
    assert max(by_step) <= 3 and set(by_step[3:]) == {1}
    torch.testing.assert_close(
        found, lista.learn_dictionary(X, 3, 0.1, steps=12), atol=1e-3, rtol=0
    )


def launched(work):
    def note(event, proceed):
        if event.kind == "launch":
            events.append(event)
        return proceed()

    events = []
    with hooked(note):
        work()
    return events


def test_only_autocast_takes_tensor_cores():
    from tests.simulated_gpu.launches import compiled_for

    encoder, x = encoder_and_rows()
    for autocast in False, True:
        with torch.autocast("cuda", torch.float16, autocast):
            last = launched(lambda: encoder(x))[-1]
        assert ("mma" in compiled_for(last, (8, 0)).asm["ptx"]) == autocast


def test_nan_is_passed_on_and_not_blamed_on_the_kernel(untried):
    encoder, x = encoder_and_rows()
    x[0, 0], x[1, 0] = torch.nan, torch.inf
    codes = encoder(x)
    assert backend.passed and not backend.failed and codes[:2].isnan().all()
    torch.testing.assert_close(codes[2:], eager(encoder, x)[2:])


def spoil(module, event, proceed):
    """Makes whatever that module's kernels write a little wrong."""
    if event.kind != "launch" or not event.function.args[0].fn.__module__.endswith(module):
        return proceed()
    with unwatched():
        pairs = [(t, t.clone()) for t in tensors_in(event.args) if t.is_floating_point()]
    proceed()
    with unwatched():
        for tensor, before in pairs:
            if not torch.equal(tensor.nan_to_num(), before.nan_to_num()):
                tensor.mul_(1.01)


@pytest.mark.parametrize("name", backend.KERNELS["cuda"])
def test_every_kernel_steps_aside_if_it_is_wrong(name, untried, caplog):
    module = backend.KERNELS["cuda"][name].replace("program", "layers")
    with hooked(partial(spoil, module)):
        encoder, x = encoder_and_rows("lcod")
        torch.testing.assert_close(encoder(x), eager(encoder, x))
        codes = lista.solve(X, ATOMS, 0.1, device="cuda").codes
    assert textbook_gap(X, ATOMS, codes, 0.1).max() <= 1e-4
    assert backend.failed == {("cuda", name)}
    assert sum("Triton cannot run here" in line for line in caplog.messages) == 1
    backend.failed.clear()


@pytest.mark.exhaustive
@pytest.mark.parametrize("capability", CARDS)
def test_no_registers_spill_at_the_benchmarks_sizes(capability, monkeypatch):
    from tests.simulated_gpu.compiling import resources
    from tests.simulated_gpu.launches import compiled_for

    def compile_only(event, proceed):
        if event.kind != "launch":
            return proceed()
        kernel = compiled_for(event, capability)
        compiled[kernel.hash] = kernel

    compiled, x = {}, torch.zeros(64, 100, device="cuda")
    monkeypatch.setattr(backend, "vouch", lambda *args: None)
    with simulated_gpu(capability=capability), hooked(compile_only):
        for n_atoms in 100, 400:
            for arch in "admm", "lista":
                encoder = ARCHITECTURES[arch](gaussian(1, n_atoms, 100)[1], 0.5, 2).cuda()
                for autocast in False, True:
                    with torch.autocast("cuda", torch.bfloat16, autocast):
                        encoder(x)
    used = [resources(kernel) for kernel in compiled.values()]
    assert not any(one.spilled_bytes for one in used)
    assert max(one.shared_bytes for one in used) <= CARDS[capability][1]
