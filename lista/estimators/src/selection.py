"""Choose alpha, whitening and contrast normalisation by cross-validation within the gallery."""

from collections.abc import Callable
from typing import NamedTuple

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

# Without and with contrast normalisation, after which a small alpha would use most of the atoms.
ALPHAS = {False: (0.001, 0.004, 0.02, 0.1), True: (0.02, 0.1)}
UNTESTED_ALPHA = 0.05  # where no class has a second sample to test with
WHITENING, WHITENED_ALPHA = 0.6, 0.01
FOLDS, MAX_QUERIES, MAX_ATOMS = 5, 1200, 2500
MIN_CLASS_SIZE = 4
SOFTNESS = 0.1  # of the median margin: a near miss counts as about half an error
EVIDENCE = 1.0  # standard errors by which a choice must beat the usual one
# A view that loses by so many standard errors, on so many queries, is left out of the other folds.
DECISIVE, MIN_DECISIVE = 3.0, 100


class View(NamedTuple):
    """The samples' unit features, with or without contrast normalisation."""

    signals: Tensor
    # From the numbers of some samples, to all samples' features as fitted on those alone.
    refit: Callable[[Tensor], Tensor] | None


class Choice(NamedTuple):
    alpha: float
    whitening: float
    contrast: bool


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


def _try(
    view: View, contrast: bool, gallery: Gallery, rows: Tensor, held_out: Tensor
) -> list[Tensor]:
    """The held-out samples' residuals for each alpha and, where it may help, with whitening."""
    signals = view.signals if view.refit is None else view.refit(rows[~held_out])
    gallery = Gallery(signals[rows], gallery.classes, gallery.n_classes)
    queries, rest = gallery.atoms[held_out], gallery.without(held_out)
    found = _residuals(rest, queries, ALPHAS[contrast])
    if len(view.signals) > view.signals.shape[1]:
        matrix = whitening(rest.atoms, WHITENING)
        white = Gallery(unit_rows(rest.atoms @ matrix), rest.classes, rest.n_classes)
        found += _residuals(white, unit_rows(queries @ matrix), (WHITENED_ALPHA,))
    return found


def _beats(errors: Tensor, others: Tensor, evidence: float) -> bool:
    gain = others - errors
    return bool(gain.mean() > evidence * gain.std(correction=0) / len(gain) ** 0.5)


def _best(contrast: bool, results: list[list[Tensor]], truth: Tensor) -> tuple[Choice, Tensor]:
    """Of one view, with its errors."""
    errors = [_soft_errors(torch.cat(parts), truth) for parts in zip(*results, strict=True)]
    alphas = ALPHAS[contrast]
    best = min(range(len(alphas)), key=lambda index: float(errors[index].sum()))
    if len(errors) > len(alphas) and _beats(errors[-1], errors[best], EVIDENCE):
        return Choice(WHITENED_ALPHA, WHITENING, contrast), errors[-1]
    return Choice(alphas[best], 0.0, contrast), errors[best]


def choose(
    views: dict[bool, View], classes: Tensor, copy_of: np.ndarray, seed: int, progress: bool
) -> Choice:
    """The one with the fewest held-out errors. `views` is by contrast, the usual one first."""
    rows, n_classes, usual = torch.arange(len(classes)), int(classes[-1]) + 1, next(iter(views))
    if len(rows) > MAX_ATOMS:
        # Thinning many small classes would leave none to test with, so some are left out whole.
        rows = rows[classes % -(-n_classes * MIN_CLASS_SIZE // MAX_ATOMS) == 0]
        rows = rows[torch.linspace(0, len(rows) - 1, min(len(rows), MAX_ATOMS)).long()]
    gallery = Gallery(views[usual].signals[rows], classes[rows], n_classes)
    if not (masks := gallery.folds(FOLDS, seed, copy_of[rows.numpy()])):
        return Choice(UNTESTED_ALPHA, 0.0, usual)
    masks = masks[: max(1, int(1.1 * MAX_QUERIES / int(masks[0].sum())))]
    results: dict[bool, list[list[Tensor]]] = {contrast: [] for contrast in views}
    with progress_bar(progress, "cross-validating", len(masks), "fold") as bar:
        for count, held_out in enumerate(masks, 1):
            truth = torch.cat([gallery.classes[mask] for mask in masks[:count]])
            for contrast, found in results.items():
                found.append(_try(views[contrast], contrast, gallery, rows, held_out))
            best = {contrast: _best(contrast, found, truth) for contrast, found in results.items()}
            for contrast in best if len(best) > 1 and len(truth) >= MIN_DECISIVE else ():
                if _beats(best[not contrast][1], best[contrast][1], DECISIVE):
                    del results[contrast]
            bar.update()
    (first, errors), (last, others) = best[next(iter(best))], best[next(reversed(best))]
    return last if _beats(others, errors, EVIDENCE) else first
