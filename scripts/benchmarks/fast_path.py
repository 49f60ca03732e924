"""An encoder's fast path beside the same weights in eager torch, and under `torch.compile`."""

from collections.abc import Iterator

import torch

from lista.encoders import ARCHITECTURES
from scripts.benchmarks.tables import Table, duration, figure, ratio
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import PATCH_ALPHA, Setting, patch_workload

BATCHES = 1, 256, 65_536


@torch.no_grad()
def fast_path(setting: Setting) -> Iterator[Table]:
    rows = []
    for n_atoms in 100, 400:
        work = patch_workload(setting, n_atoms)
        x = torch.tensor(work.x, device=setting.device).repeat(4, 1)
        for arch in "admm", "lista":
            encoder = ARCHITECTURES[arch](work.atoms, PATCH_ALPHA).to(setting.device).eval()
            rows.append([f"`{arch}`, {n_atoms} atoms"])
            for size in BATCHES:
                torch.compiler.reset()  # each size gets code of its own
                compiled = torch.compile(encoder, dynamic=False)
                compiled(x[:size])
                fast = best(encoder, x[:size])
                peers = [best(encoder.network.in_torch, x[:size], encoder.derive())]
                peers.append(best(compiled, x[:size]))
                for peer in peers:
                    torch.testing.assert_close(fast.result, peer.result, atol=1e-3, rtol=1e-3)
                gains = (ratio(peer.seconds / fast.seconds) for peer in peers)
                rows[-1].append(", ".join([duration(fast.seconds), *gains]))
            rows[-1].append(figure(2e-9 * encoder.cost()[0] * size / fast.seconds))
    left, right = x.new_ones(4096, 2048), x.new_ones(2048, 2048)
    products = {"`torch.mm`": lambda: left @ right}
    if x.is_cpu and torch.backends.mkldnn.is_available():
        blocked = left.to_mkldnn(), right.to_mkldnn()
        products["oneDNN's product"] = lambda: torch.nn.functional.linear(*blocked)
    for name, product in products.items():
        rows.append([name, "", "", "", figure(2e-9 * left.numel() * 2048 / best(product).seconds)])
    header = (
        "Time; speed over eager, compiled",
        *(f"Batch of {size:,}" for size in BATCHES),
        "GFLOP/s",
    )
    yield Table("fast-path", header, rows)
