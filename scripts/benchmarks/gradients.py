"""The backward pass through `lista.solve`, beside the forward one."""

from collections.abc import Iterator

import torch

import lista
from scripts.benchmarks.large import ALPHA, planted
from scripts.benchmarks.tables import Table, duration
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import Setting, Workload, lasso_workloads


def gradients(setting: Setting) -> Iterator[Table]:
    rows = []
    for work in (
        *lasso_workloads(setting),
        Workload("16,384 atoms", *planted(500, 16_384, 384), ALPHA),
    ):
        given = [
            torch.tensor(part, dtype=torch.float32, device=setting.device, requires_grad=True)
            for part in (work.x[:4096], work.atoms, work.alpha)
        ]
        forward, found = best(lista.solve, given[0], lista.Dictionary(given[1]), given[2])
        upstream = torch.ones_like(found.codes)
        backward, _ = best(torch.autograd.grad, found.codes, given, upstream, retain_graph=True)
        rows.append([work.name, duration(forward), duration(backward), f"{backward / forward:.2f}"])
    yield Table("gradients", ["Float32", "Forward", "Backward", "Backward over forward"], rows)
