"""Train a denoiser on noisy crops of clean images."""

import dataclasses
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.atomic import PathLike
from lista._core.conversion import ArrayLike
from lista._core.devices import Device, device_of, ignores_default_device, resolve_device
from lista._core.errors import InputError
from lista.encoders.conv_lista import log_errors
from lista.encoders.denoiser import DEPTH, SIGMA, Denoiser, Levels, checked_levels
from lista.encoders.trainable import Trainable, root_mean_square
from lista.training import crops
from lista.training.crops import CROP, Pieces, Pool
from lista.training.examples import Examples, Minibatch, Stream
from lista.training.loop import Schedule, fit, training_context
from lista.training.soap import Soap
from lista.training.stages import Stages

if TYPE_CHECKING:
    from lista.training.dashboard import Dashboard

BATCH_SIZE, EPOCHS, MIN_STEPS = 16, 14, 1000
MAX_STEPS = {1: 16_000, 3: 4000}  # by channels: a step in colour costs four times as much
STEP_SIZE = 0.006
FLOOR = 0.1  # of the noise's variance: a crop with a lower error counts little more
FAINT_SHARE = 0.06  # without such crops, a model spoils images that are nearly clean
VALIDATION_CROPS = 8, 128


@ignores_default_device
def train_denoiser(
    images: Iterable[ArrayLike],
    sigma: Levels = SIGMA,
    *,
    seed: int = 0,
    depth: int = DEPTH,
    n_filters: int | None = None,
    steps: int | None = None,
    batch_size: int = BATCH_SIZE,
    device: Device = None,
    progress: bool = False,
    log_dir: PathLike | None = None,
) -> Denoiser:
    """Train a convolutional LISTA to remove white Gaussian noise from images like these.

    Args:
        images: Clean ones from 0 to 1, of any sizes: (H, W), (H, W, C) or (C, H, W). If any is in
            colour, so is the model. A sequence is read one image at a time, and once.
        sigma: The noise's deviation on that scale, or a range (lowest, highest) for one model.
        depth: The number of layers. Untrained, each is a step of ISTA.
        n_filters: By default 64 for grey, and 96 for colour.
        steps: The number of minibatches; by default set from the number of pixels, not a clock.
        batch_size: Crops of 40x40 in each.
        device: Where to compute: by default where the first image is.
        log_dir: A folder for TensorBoard's curves and pictures.

    Returns:
        A `Denoiser` with the weights that validated best, and their `history`. It is frozen, and
        where the first image is.

    >>> denoiser = lista.train_denoiser([torch.rand(50, 70)], sigma=25 / 255, depth=2, steps=2)
    >>> denoiser(torch.rand(4, 1, 33, 20)).shape
    torch.Size([4, 1, 33, 20])
    """
    plan = DenoiserPlan(sigma, depth, n_filters, steps, batch_size, seed)
    listed = _as_sequence(images)
    home = device_of(listed[0] if isinstance(listed, list | tuple) else listed)
    place = resolve_device(device, home)
    pool = crops.gather(listed, seed, progress)
    with ExitStack() as stack:
        dashboard = None
        if log_dir is not None:
            from lista.training.dashboard import Dashboard  # slow to import

            dashboard = stack.enter_context(closing(Dashboard(Path(log_dir))))
        return plan.train(pool, place, Stages(progress), dashboard).to(home)


def _as_sequence(images: Any) -> Any:
    indexed, shape = hasattr(images, "__getitem__"), tuple(getattr(images, "shape", ()))
    if isinstance(images, str) or not (indexed or isinstance(images, Iterable)):
        raise InputError(f"images must be a list of arrays, not {images!r}")
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4):
        raise InputError(f"images, of the shape {shape}, is one image: pass it in a list")
    listed = images if indexed else [*images]
    if not len(listed):
        raise InputError("images is empty")
    return listed


class DenoiserPlan:
    """What to train and for how long, checked before any long work."""

    def __init__(
        self,
        sigma: Levels,
        depth: int,
        n_filters: int | None,
        steps: int | None,
        batch_size: int,
        seed: int,
    ) -> None:
        self.levels, self.depth = checked_levels(sigma), checks.count(depth, "depth")
        self.n_filters = None if n_filters is None else checks.count(n_filters, "n_filters")
        self.steps = None if steps is None else checks.count(steps, "steps", 0)
        self.batch_size = checks.count(batch_size, "batch_size")
        self.seed = checks.count(seed, "seed", 0)

    def schedule(self, pieces: Pieces) -> Schedule:
        """More pixels repay more steps, up to a limit."""
        steps = EPOCHS * pieces.n_pixels // (BATCH_SIZE * CROP**2)
        steps = min(max(steps, MIN_STEPS), MAX_STEPS[pieces.channels])
        return Schedule(steps if self.steps is None else self.steps, self.batch_size, self.seed)

    def train(
        self, pool: Pool, device: torch.device, stages: Stages, dashboard: "Dashboard | None"
    ) -> Denoiser:
        training, schedule = pool.training, self.schedule(pool.training)

        def draw(step: int) -> Minibatch:
            noisy, *rest = training.draw(
                self.batch_size, self.levels, (self.seed, step), FAINT_SHARE
            )
            return Minibatch(noisy, None, tuple(rest))

        count = int(np.clip(schedule.steps // 32, *VALIDATION_CROPS))
        sample, validation = (self._examples(pieces, count) for pieces in pool)
        hooks = stages.hooks("denoiser", "train")
        if dashboard:
            hooks = dataclasses.replace(hooks, monitor=dashboard.monitor("", _measures))
        with training_context(device):
            sizes = training.channels, self.depth, self.n_filters
            denoiser = Denoiser(self.levels, *sizes, training.mean())
            learner = _Learner(denoiser).to(device)
            fit(learner, Stream(draw, sample), validation, _own_loss, schedule, hooks)
        denoiser.history = learner.history
        denoiser.requires_grad_(False)
        if dashboard:
            from lista.training.denoising_pictures import show  # slow to import

            show(dashboard, denoiser, pool.validation)
        return denoiser

    def _examples(self, pieces: Pieces, count: int) -> Examples:
        noisy, *rest = pieces.draw(count, self.levels, (self.seed, 0))
        return Examples(noisy, None, np.arange(count), tuple(rest))


class _Learner(Trainable):
    """Gives each crop's loss, so that a kernel can find the gradient while the crop is in cache.

    The loss is a logarithm, as PSNR is: rough crops and strong noise do not outweigh the rest.
    """

    arch = "denoiser"

    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.denoiser = denoiser
        self.kept: dict[Any, Any] = {}

    def forward(self, noisy: Tensor, clean: Tensor, sigma: Tensor) -> Tensor:
        noisy, clean = (
            (x - self.denoiser.centre) / sigma.view(-1, 1, 1, 1) for x in (noisy, clean)
        )
        return log_errors(noisy, clean, self.denoiser.weights(sigma), FLOOR, self.kept)

    def step_sizes(self) -> dict[str, float]:
        step = root_mean_square(self.denoiser.analysis) / root_mean_square(self.denoiser.synthesis)
        sizes = {"analysis": step, "synthesis": 1, "gates": 1, "keeps": 0.5}
        sizes |= dict.fromkeys(("thresholds", "threshold_slopes"), 1.5 * step)
        return {f"denoiser.{name}": STEP_SIZE * size for name, size in sizes.items()}

    def optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return Soap(groups)


def _own_loss(noisy: Tensor, losses: Tensor, *_: Any) -> Tensor:
    return losses


def _measures(model: Trainable, batch: Minibatch, losses: Tensor) -> dict[str, Tensor]:
    errors = FLOOR * losses.expm1() * batch.conditions[1] ** 2
    return {"psnr": -10 * errors.mean().log10()}
