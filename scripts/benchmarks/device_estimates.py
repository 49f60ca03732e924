"""An ESTIMATE of the encoders' speed on an H100, from their operations and bytes. No GPU is used.

A kernel takes the longer of its arithmetic and its memory traffic, and a pass the longer of its
kernels and of launching them. The rates are assumptions, not measurements.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from lista.encoders import ARCHITECTURES
from scripts.benchmarks.tables import Table, ratio
from scripts.benchmarks.workloads import Setting, gaussian

BYTES_A_SECOND = 3e12
# For torch's operations and for Triton's launches:
LAUNCH_SECONDS = {"operation": 6e-6, "launch": 30e-6}
FLOAT32_FLOPS = {"operation": 50e12, "launch": 35e12}
TENSOR_CORE_FLOPS = {"operation": 600e12, "launch": 300e12}
SMALL, LARGE = 256, 65_536


class Estimate(NamedTuple):
    launches: int
    bytes_moved: int
    seconds: float


def _estimate(work: Callable[[], Any]) -> Estimate:
    from tests.simulated_gpu import counting, hooked
    from tests.simulated_gpu.placement import stored_bytes, tensors_in

    def note(event: Any, proceed: Callable[[], Any]) -> Any:
        result, tensors = None, list(tensors_in(event.args))
        if event.kind == "launch":  # not run: only its sizes matter
            moved, sizes = sum(map(stored_bytes, tensors)), event.kwargs
            tiles = event.function.args[1][0] * sizes["BLOCK"] * sizes.get("COLUMNS", 0)
            depth = sizes.get("DEPTH", 1)
            flops = 2 * tiles * depth * -(-sizes.get("INNER", 0) // depth)  # with the padding
            halves = str(sizes.get("DTYPE")).endswith("16")
        else:
            with counting() as counts:
                result = proceed()
            moved, flops = counts.bytes_moved, counts.other_flops
            halves = event.name == "mm" and tensors[0].element_size() == 2
        rate = (TENSOR_CORE_FLOPS if halves else FLOAT32_FLOPS)[event.kind]
        costs.append((moved, max(moved / BYTES_A_SECOND, flops / rate), LAUNCH_SECONDS[event.kind]))
        return result

    costs: list[tuple[int, float, float]] = []
    with hooked(note):
        work()
    moved, on_device, on_host = map(sum, zip(*costs, strict=True))
    return Estimate(len(costs), moved, max(on_device, on_host))


@torch.no_grad()
def device_estimates(setting: Setting) -> Iterator[Table]:
    from tests.simulated_gpu import simulated_gpu

    rows = []
    with simulated_gpu(capability=(9, 0), finds_races=False):
        x = torch.zeros(LARGE, 100, device="cuda")
        for n_atoms in 100, 400:
            for arch in "admm", "lista":
                encoder = ARCHITECTURES[arch](gaussian(1, n_atoms, 100)[1], 0.5).cuda().eval()
                paths = partial(encoder.network, training=False), encoder.network.in_torch
                pairs, weights = [], encoder.derive()
                for size, autocast in (SMALL, False), (LARGE, False), (LARGE, True):
                    with torch.autocast("cuda", torch.bfloat16, autocast):
                        encoder(x[:1])  # the kernels' trials
                        pairs.append([_estimate(partial(f, x[:size], weights)) for f in paths])
                fused, eager = pairs[1]
                counts = (
                    f"{fused.launches} / {eager.launches}",
                    " / ".join(f"{path.bytes_moved / LARGE / 1e3:.0f}" for path in pairs[1]),
                )
                gains = (ratio(eager.seconds / fused.seconds) for fused, eager in pairs)
                rows.append([f"`{arch}`, {n_atoms} atoms", *counts, *gains])
    counted = "Launches, fused / eager", "kB a row, fused / eager"
    estimated = f"Estimate, {SMALL} rows", f"Estimate, {LARGE:,} rows", "The same, under autocast"
    yield Table("device-estimates", ["Speed over eager, not measured", *counted, *estimated], rows)
