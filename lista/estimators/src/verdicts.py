"""Put rows to a classifier's recognizers, slab by slab, and join what its blocks find."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.chunks import SLAB, in_slabs
from lista._core.conversion import Rows, to_tensor
from lista.estimators.src.recognizer import Evidence, Recognizer, margins


class Verdicts(NamedTuple):
    scores: np.ndarray  # of each class, for each query: the highest wins
    sci: np.ndarray
    confidence: np.ndarray  # the winner's margin times the SCI
    referred: np.ndarray  # whether the teacher coded any block


def as_floats(rows: Rows, device: torch.device) -> Tensor:
    """Float32, other than for float64 rows, whose scale may need their range."""
    wide = rows.dtype in (np.float64, torch.float64)
    return to_tensor(rows, torch.float64 if wide else torch.float32, device)


def examine(
    recognizers: list[Recognizer], rows: Rows
) -> Iterator[tuple[slice, Tensor, list[Evidence]]]:
    def examine_slab(part: slice) -> tuple[Tensor, list[Evidence]]:
        queries = as_floats(rows[part], atoms.device)
        return queries, [recognizer.examine(queries) for recognizer in recognizers]

    atoms = recognizers[0].gallery.atoms
    width = max(rows.shape[1], len(atoms) * len(recognizers))
    # Large slabs, so that many queries share each pass over a large gallery.
    for part, found in in_slabs(examine_slab, len(rows), width, atoms.device, 4 * SLAB):
        yield part, *found


def scores_of(evidence: list[Evidence]) -> Tensor:
    """Minus each class's residual. Blocks vote, and their residuals break ties."""
    if len(evidence) == 1:
        return -evidence[0].residuals
    residuals = torch.stack([block.residuals for block in evidence])
    ballots = torch.nn.functional.one_hot(residuals.argmin(-1), residuals.shape[-1])
    has_opinion = torch.stack([block.sci > 0 for block in evidence])  # a blank block has none
    return (ballots * has_opinion[..., None]).sum(0) - residuals.mean(0).tanh()


def score(recognizers: list[Recognizer], rows: Rows) -> np.ndarray:
    return torch.cat([scores_of(found) for *_, found in examine(recognizers, rows)]).cpu().numpy()


def judge(recognizers: list[Recognizer], rows: Rows) -> Verdicts:
    def join(evidence: list[Evidence]) -> tuple[Tensor, ...]:
        scores = scores_of(evidence)
        blocks = [(b.sci, margins(b, scores.argmax(1)), b.referred.float()) for b in evidence]
        sci, margin, referred = (torch.stack(part).mean(0) for part in zip(*blocks, strict=True))
        return scores, sci, margin * sci, referred > 0

    parts = zip(*(join(found) for *_, found in examine(recognizers, rows)), strict=True)
    return Verdicts(*(torch.cat(part).cpu().numpy() for part in parts))
