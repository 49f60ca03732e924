"""What the teacher asks of a GPU, counted on the tests' simulated one. Nothing here is timed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import lista
from scripts.benchmarks.peers import textbook_gap
from scripts.benchmarks.tables import Table, figure
from scripts.benchmarks.workloads import Setting, Workload, lasso_workloads

SAMPLE = 64  # rows, evenly spaced: the simulation runs every instruction of every thread
SLAB = 20_000  # rows, for the estimate

# An H100 SXM's peaks, a second.
BYTES, FLOAT32_FLOPS, FLOAT64_FLOPS = 3.35e12, 67e12, 34e12
WARP_INSTRUCTIONS = 132 * 4 * 1.75e9
# Assumed, not measured. The kernels' loads are mostly of a Gram matrix that fits the L2 cache.
CACHED_BYTES, SHARES_OF_PEAK, SECONDS_TO_LAUNCH, SECONDS_TO_WAIT = 5e12, (0.2, 0.5), 15e-6, 30e-6


def _seconds_at_peak(counts: Any) -> float:
    return max(
        counts.bytes_moved / BYTES + counts.kernel_bytes / CACHED_BYTES,
        counts.other_flops / FLOAT32_FLOPS + counts.float64_flops / FLOAT64_FLOPS,
        counts.warp_instructions / WARP_INSTRUCTIONS,
    )


def _count(work: Workload, x: Tensor, atoms: lista.Dictionary) -> tuple[Any, float, list[Any]]:
    """A whole call's counts, its seconds at the card's peaks, and its Triton launches."""
    from tests.simulated_gpu import counting, hooked

    seconds, launches = [], []

    def watch(event: Any, proceed: Callable[[], Any]) -> Any:
        with counting() as own:
            result = proceed()
        seconds.append(_seconds_at_peak(own))
        launches.extend([event] * (event.kind == "launch"))
        return result

    with counting() as counts, hooked(watch):
        codes = lista.solve(x, atoms, work.alpha, device="cuda").codes
    assert textbook_gap(x.cpu(), work.atoms, codes.cpu(), work.alpha).max() < 2e-4
    return counts, sum(seconds), launches


def device_teacher(setting: Setting) -> Iterator[Table]:
    from tests.simulated_gpu import simulated_gpu  # which only a checkout has
    from tests.simulated_gpu.launches import resources_by_card

    counted, estimated, compiled = [], [], []
    for work in lasso_workloads(setting):
        x = torch.from_numpy(work.x[np.linspace(0, len(work.x) - 1, SAMPLE).astype(int)])
        with simulated_gpu(capability=(9, 0), finds_races=False):
            atoms = lista.Dictionary(work.atoms)
            _count(work, x[:1], atoms)  # the dictionary's set-up, and the kernels' trials
            from_host = _count(work, x[:4], atoms)[0]
            counts, seconds, launches = _count(work, x.cuda(), atoms)
            used = [each for event in launches for each in resources_by_card(event).values()]
        calls = (f"{one.operations}, {one.waits}" for one in (from_host, counts))
        flops = (figure(n / SAMPLE / 1e6) for n in (counts.float64_flops, counts.other_flops))
        counted.append((work.name, *calls, *flops))
        compiled.append((work.name, *(f"{max(column):,}" for column in zip(*used, strict=True))))
        fixed = counts.operations * SECONDS_TO_LAUNCH + counts.waits * SECONDS_TO_WAIT
        rates = (SLAB / (fixed + SLAB * seconds / SAMPLE / share) for share in SHARES_OF_PEAK)
        moved = (counts.bytes_moved + counts.kernel_bytes) / SAMPLE / 1e6
        sizes = map(figure, (moved, counts.warp_instructions / SAMPLE))
        estimated.append((work.name, *sizes, " to ".join(map(figure, rates))))

    header = ["Simulated GPU", "Operations, waits: rows on the host", "Rows on the card"]
    yield Table("device-teacher", [*header, "float64 MFLOP a row", "float32 MFLOP a row"], counted)
    header = ["Most on sm_75 to sm_90", "Registers", "Spilled bytes", "Shared bytes"]
    yield Table("device-teacher-kernels", header, compiled)
    header = ["Estimate, not a measurement", "MB a row", "Warp instructions a row"]
    yield Table("device-teacher-estimate", [*header, "Rows a second on an H100"], estimated)
