"""What the teacher may ask of a GPU."""

import numpy as np
import pytest
import torch

import lista
from lista.kernels import backend
from tests.helpers import coherent, gaussian, textbook_gap
from tests.simulated_gpu import counting, hooked, simulated_gpu
from tests.simulated_gpu.machine import CARDS

launches = pytest.importorskip("tests.simulated_gpu.launches", reason="needs Triton")


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(backend, "vouch", lambda *args: None)
    with simulated_gpu():
        yield


def count(x, atoms, alpha, home="cuda"):
    """Of a whole call, once the dictionary is set up."""
    x, dictionary = torch.tensor(x, dtype=torch.float32, device=home), lista.Dictionary(atoms)
    lista.solve(x[:1], dictionary, alpha, device="cuda")
    with counting() as counts:
        codes = lista.solve(x, dictionary, alpha, device="cuda").codes
    assert textbook_gap(x.cpu(), atoms, codes.cpu(), alpha).max() < 2e-4
    return counts


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_a_slab_the_size_of_patches(home):
    counts = count(*gaussian(8, 100, 100), 0.05, home)
    assert counts.operations <= 40 and counts.waits <= 3


def test_rows_like_faces_are_searched_in_float32():
    counts = count(*coherent(2, 1207, 504), 0.0002)
    assert counts.float64_flops / 2 <= 25e6


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("shape", "mask"),
    [((100, 100), None), ((400, 100), None), ((1207, 504), None), ((100, 100), np.arange(100) > 9)],
    ids=["100_atoms", "400_atoms", "faces", "masked"],
)
def test_no_registers_spill_at_the_benchmarks_sizes(shape, mask):
    events = []

    def record(event, proceed):
        events.extend([event] * (event.kind == "launch"))
        return proceed()

    with hooked(record):
        lista.solve(*gaussian(1, *shape), 0.08, mask=mask, device="cuda")
    assert events
    for event in events:
        for card, used in launches.resources_by_card(event).items():
            assert not used.spilled_bytes and used.shared_bytes <= CARDS[card][1], (
                card,
                event.name,
            )
