"""Give a fresh direction to dead atoms, the lesser of each twin, and the least needed atom.

The last frees a dictionary that spends two atoms on one feature and one atom on two.
"""

import torch
from torch import Tensor

from lista._core.chunks import SLAB, chunks

DUPLICATE = 0.99  # cosine
DEAD, SPARE = 0.01, 0.3  # of the median atom's share of the codes' energy


def replace_idle(atoms: Tensor, energy: Tensor, candidates: Tensor, positive: bool) -> Tensor:
    """In place, by the first `candidates` that are not zero. Returns which atoms were replaced."""
    order = energy.argsort(stable=True)
    ranked, closest = atoms[order], torch.empty_like(energy)
    for rows in chunks(len(atoms), len(atoms), SLAB):
        cosines = (ranked[rows] @ ranked[rows.start :].T).triu_(1)  # with the busier atoms
        # Only a negative code lets an atom stand in for its opposite.
        closest[order[rows]] = (cosines if positive else cosines.abs_()).amax(-1)
    need = energy * (1 - closest.square())
    spare = (need == need.min()) & (need < SPARE * need.median())
    idle = spare | (closest > DUPLICATE) | (energy <= DEAD * energy.median())
    # The k-th idle atom takes the k-th non-zero candidate. Masks, unlike lists, need no host wait.
    places = torch.searchsorted(candidates.any(-1).cumsum(0), idle.cumsum(0))
    idle &= places < len(candidates)
    atoms.copy_(candidates[places.clamp(max=len(candidates) - 1)].where(idle[:, None], atoms))
    return idle
