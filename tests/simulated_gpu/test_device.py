"""The simulated GPU refuses what CUDA refuses, and counts what it is asked to do."""

import numpy as np
import pytest
import torch

from tests.simulated_gpu import counting, hooked, simulated_gpu
from tests.simulated_gpu.runtime import tf32_products


@pytest.fixture(autouse=True)
def gpu():
    with simulated_gpu(cards=2):
        yield


def ones(*shape, device="cuda", **options):
    return torch.ones(shape, device=device, **options)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ones(3) + torch.ones(3), "same device"),
        (lambda: ones(3) + ones(3, device="cuda:1"), "same device"),
        (lambda: torch.ones(3)[ones(1).long()], "same device"),
        (lambda: np.asarray(ones(3)[1:]), "numpy"),
        (lambda: ones(3, device="cuda:2"), "ordinal"),
        (lambda: ones(2, 2).int() @ ones(2, 2).int(), "not implemented"),
        (lambda: torch.rand(3, device="cuda", generator=torch.Generator()), "generator"),
    ],
)
def test_planted_mistakes_are_refused(mistake, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        mistake()


def test_gradients_follow_their_tensors():
    on_host, on_card = torch.ones(3, requires_grad=True), ones(3, requires_grad=True)
    (on_host.cuda() * on_card).sum().backward()
    assert on_host.grad.is_cpu and on_card.grad.device == torch.device("cuda:0")


def test_counts():
    left, right = ones(8, 16, dtype=torch.float64), ones(16, 4, dtype=torch.float64)
    with counting() as counts:
        product = left @ right.T.T
    assert (counts.operations, counts.waits, counts.float64_flops) == (1, 0, 2 * 8 * 16 * 4)
    assert counts.bytes_moved == 8 * (128 + 64 + 32)
    for read in (
        product.cpu,
        product.tolist,
        product.nonzero,
        product.sum().item,
        torch.ones(2).cuda,
    ):
        with counting() as counts:
            read()
        assert counts.waits == 1
    with counting() as counts:
        torch.ones(2).pin_memory().to("cuda", non_blocking=True)
    assert (counts.operations, counts.waits, counts.bytes_copied) == (1, 0, 8)


def test_memory_runs_out_and_comes_back():
    held = torch.cuda.memory_allocated()
    with simulated_gpu(memory=held + 3 * 2**20), counting() as counts:
        view = ones(2**19)[:1]
        assert torch.cuda.mem_get_info()[0] == 2**20
        with pytest.raises(torch.OutOfMemoryError):
            ones(2**19)
        del view
        ones(2**19)
    assert counts.peak_bytes == held + 2**21


def test_a_broken_card_is_available_but_runs_nothing():
    with simulated_gpu(broken=True, capability=(6, 1)):
        assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (6, 1)
        uploaded = torch.ones(3).cuda()
        with pytest.raises(RuntimeError, match="no kernel image"):
            uploaded + 1


def test_apple_has_no_float64():
    with simulated_gpu(kind="mps"):
        assert ones(3, device="mps").is_mps and not torch.cuda.is_available()
        with pytest.raises(TypeError, match="float64"):
            ones(3, device="mps").double()


def test_the_default_device():
    torch.set_default_device("cuda")
    try:
        assert torch.eye(2).is_cuda and torch.tensor([1]).is_cuda
        assert torch.from_numpy(np.ones(2)).is_cpu and ones(2, device="cpu").is_cpu
    finally:
        torch.set_default_device(None)
    assert torch.eye(2).is_cpu


def test_results_are_as_poor_as_a_card_may_make_them():
    assert torch.linalg.cholesky_ex(-torch.eye(2, device="cuda")).L.isnan().any()
    assert torch.empty(3, device="cuda").isnan().all()
    fine = ones(1, 1) + 2**-12
    with torch.autocast("cuda"):
        assert (fine @ fine).dtype is torch.float16
    assert fine @ fine > 1
    with tf32_products():
        assert fine @ fine == 1


def test_a_hook_sees_each_event_and_can_run_it_again():
    events, total = [], ones(2)

    def record(event, proceed):
        events.append(event)
        return proceed()

    with hooked(record):
        total.add_(1).cpu()
    assert [event.kind for event in events] == ["operation", "copy", "wait"]
    events[0].function(*events[0].args, **events[0].kwargs)
    assert total.tolist() == [3, 3]
