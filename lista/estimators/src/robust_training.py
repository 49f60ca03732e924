"""Learn the unrolled robust coder's schedule, on gallery images that it damages itself."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from lista._core.images import resize
from lista._core.norms import unit_rows
from lista.estimators.src.corruption import corrupt_pixels, occlude
from lista.estimators.src.gallery import Gallery
from lista.estimators.src.robust import RobustCoder
from lista.training.examples import Examples
from lista.training.loop import Schedule, fit, training_context
from lista.training.splits import originals
from lista.training.stages import Stages

DEPTH, STEPS, BATCH_SIZE, EXAMPLES = 29, 100, 16, 640
DIRECTIONS_PER_CLASS, MIN_RANK = 8, 256
PIXEL_SHARES, BLOCK_SHARES = (0.0, 0.5, 0.7, 0.8, 0.85), (0.2, 0.4, 0.5, 0.55, 0.6)


def _texture(generator: np.random.Generator, brightness: float) -> np.ndarray:
    """A picture with detail at every scale."""
    layers = sum(resize(generator.standard_normal((n, n)), (64, 64)) for n in (2, 4, 8, 16, 32))
    return np.abs(brightness * (generator.uniform(0.3, 0.9) + 0.1 * np.asarray(layers)))


def damage(
    clean: np.ndarray, shape: Sequence[int] | None, seed: int, severity: float = 1.0
) -> np.ndarray:
    """Each row with noise or a block on it, over `severity` times the shares that training uses."""
    generator, damaged = np.random.default_rng(seed), []
    for number, row in enumerate(clean):
        if shape is not None and number % 2:
            picture, share = (
                _texture(generator, np.abs(row).max()),
                severity * generator.choice(BLOCK_SHARES),
            )
            damaged.append(occlude(row.reshape(1, *shape), share, [picture], generator).ravel())
        else:
            share = severity * generator.choice(PIXEL_SHARES)
            damaged.append(corrupt_pixels(row[None], share, generator)[0])
    return np.stack(damaged)


def damaged_copies(
    rows: Tensor, count: int, shape: Sequence[int] | None, seed: int
) -> tuple[Tensor, Tensor]:
    """Rows drawn at random, and the same rows with noise or a block on them."""
    clean = rows[np.random.default_rng(seed).integers(len(rows), size=count)]
    return clean, torch.from_numpy(damage(clean.cpu().numpy(), shape, seed)).to(clean)


def robust_coder(
    gallery: Gallery,
    shape: Sequence[int] | None,
    reweight: bool,
    depth: int,
    trained: RobustCoder | None = None,
) -> RobustCoder:
    """Unrolled, with the schedule of one that was `trained` on a like gallery."""
    rank = max(MIN_RANK, DIRECTIONS_PER_CLASS * gallery.n_classes)
    coder = RobustCoder.create(gallery.atoms, shape, reweight, rank, depth)
    coder.schedule = (trained or coder).schedule
    return coder.eval()


def train_robust_coder(
    gallery: Gallery,
    shape: Sequence[int] | None,
    reweight: bool,
    depth: int | None,
    steps: int | None,
    seed: int,
    stages: Stages,
) -> Callable[[Gallery], RobustCoder]:
    """The learned coder for any gallery like this one."""
    options = shape, reweight, DEPTH if depth is None else depth
    with training_context(gallery.atoms.device):
        trainee = None
        for held_out in gallery.folds(3, seed, originals(gallery.atoms))[:1]:
            rest, clean = gallery.without(held_out), gallery.atoms[held_out].cpu()
            clean, damaged = damaged_copies(clean, EXAMPLES, shape, seed)
            examples = Examples(unit_rows(damaged), clean, np.arange(EXAMPLES))

            def loss(_: Tensor, codes: Tensor, targets: Tensor, rest: Gallery = rest) -> Tensor:
                # The distance itself, not its square, so that hopeless images do not rule.
                return (torch.nn.functional.normalize(codes @ rest.atoms) - targets).norm(dim=1)

            trainee = robust_coder(rest, *options)
            schedule = Schedule(STEPS if steps is None else steps, BATCH_SIZE, seed)
            fit(trainee, *examples.split(seed), loss, schedule, stages.hooks("robust", "training"))
    return lambda gallery: robust_coder(gallery, *options, trainee)
