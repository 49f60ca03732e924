"""Choose alpha and whitening by cross-validation within the gallery."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lista._core.norms import unit_rows
from lista._core.progress import progress_bar
from lista.estimators.src.features import whitening
from lista.estimators.src.gallery import Gallery
from lista.solvers.batch import Batch
from lista.solvers.driver import solve_rows
from lista.solvers.methods import default_stopping

ALPHAS = (0.001, 0.004, 0.02, 0.1)
UNTESTED_ALPHA = 0.01  # where no class has a second sample to test with
WHITENING, WHITENED_ALPHA = 0.6, 0.01
FOLDS, MAX_QUERIES, MAX_ATOMS = 5, 1200, 2500
MIN_CLASS_SIZE = 4
SOFTNESS = 0.1  # of the median margin: a near miss counts as about half an error
EVIDENCE = 1.0  # standard errors by which whitening must win

# From the numbers of some samples, to every sample's unit features as fitted on those alone.
Refit = Callable[[Tensor], Tensor]


def _soft_errors(residuals: Tensor, truth: Tensor) -> Tensor:
    own = residuals.gather(1, truth[:, None])[:, 0]
    rival = residuals.scatter(1, truth[:, None], torch.inf).amin(1)
    margins = (rival - own) / (rival + own + 1e-12)
    return torch.sigmoid(-margins / (SOFTNESS * margins.abs().median() + 1e-12))


def _residuals(gallery: Gallery, queries: Tensor, alphas: tuple[float, ...]) -> list[Tensor]:
    """For each alpha. One solve takes them all, which keeps a GPU busier."""
    by_row = torch.tensor(alphas, dtype=torch.float64).repeat_interleave(len(queries))[:, None]
    problem = gallery.problem(1.0).with_penalty(row_factors=by_row.to(queries.device))
    queries, stopping = queries.repeat(len(alphas), 1), default_stopping(problem, tol=1e-2)
    codes, _ = solve_rows(problem, Batch(queries), torch.float32, stopping)
    return list(gallery.measure(queries, codes)[0].cpu().chunk(len(alphas)))


def choose(
    gallery: Gallery,
    copy_of: np.ndarray,
    seed: int,
    may_whiten: bool,
    refit: Refit | None,
    progress: bool,
) -> tuple[float, float]:
    """The alpha and the strength of whitening with the fewest held-out errors."""
    rows = torch.arange(len(gallery.atoms))
    if len(rows) > MAX_ATOMS:
        # Thinning many small classes would leave none to test with, so some are left out whole.
        every = -(-gallery.n_classes * MIN_CLASS_SIZE // MAX_ATOMS)
        rows = rows[gallery.classes % every == 0]
        rows = rows[torch.linspace(0, len(rows) - 1, min(len(rows), MAX_ATOMS)).long()]
        gallery = Gallery(gallery.atoms[rows], gallery.classes[rows], gallery.n_classes)
    if not (masks := gallery.folds(FOLDS, seed, copy_of[rows.numpy()])):
        return UNTESTED_ALPHA, 0.0
    masks = masks[: max(1, int(1.1 * MAX_QUERIES / int(masks[0].sum())))]
    results, truths = [], [gallery.classes[held_out] for held_out in masks]
    with progress_bar(progress, "choosing alpha", len(masks), "fold") as bar:
        for held_out in masks:
            if refit is not None:
                gallery = Gallery(refit(rows[~held_out])[rows], gallery.classes, gallery.n_classes)
            queries, rest = gallery.atoms[held_out], gallery.without(held_out)
            results.append(_residuals(rest, queries, ALPHAS))
            if may_whiten:
                matrix = whitening(rest.atoms, WHITENING)
                white = Gallery(unit_rows(rest.atoms @ matrix), rest.classes, rest.n_classes)
                results[-1] += _residuals(white, unit_rows(queries @ matrix), (WHITENED_ALPHA,))
            bar.update()
    errors = [
        _soft_errors(torch.cat(parts), torch.cat(truths)) for parts in zip(*results, strict=True)
    ]
    best = min(range(len(ALPHAS)), key=lambda index: float(errors[index].sum()))
    gain = errors[best] - errors[-1]
    if may_whiten and gain.mean() > EVIDENCE * gain.std(correction=0) / len(gain) ** 0.5:
        return WHITENED_ALPHA, WHITENING
    return ALPHAS[best], 0.0
