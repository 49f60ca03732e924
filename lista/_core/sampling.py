"""Random minibatches that depend only on a seed and a step, so a resumed run draws the same."""

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import Rows, to_tensor


def draw_indices(n_rows: int, size: int, seed: int, step: int) -> np.ndarray:
    """Up to `size` distinct rows, in order, which suits a file on disk."""
    if size >= n_rows:
        return np.arange(n_rows)
    generator = np.random.default_rng([seed, step])
    return np.sort(generator.choice(n_rows, size, replace=False, shuffle=False))


def take(
    rows: Rows, indices: np.ndarray, dtype: torch.dtype | None, device: torch.device
) -> Tensor:
    return to_tensor(rows[indices], dtype, device)
