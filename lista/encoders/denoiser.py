"""A convolutional LISTA that cleans images, and its model file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lista._core import checks, storage
from lista._core.atomic import PathLike
from lista._core.batches import CHANNELS, as_batch, require_pixels
from lista._core.conversion import ArrayLike
from lista._core.devices import ignores_default_device
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.tiles import in_tiles
from lista.encoders import conv_lista
from lista.encoders.conv_lista import SIDE, STRIDE, ConvWeights, is_traced
from lista.encoders.noise_level import noise_levels
from lista.problem.filtering import largest_gain

SIGMA, DEPTH, N_FILTERS = 25 / 255, 12, {1: 64, 3: 96}
ALPHA = 0.6  # of the parent iteration, in units of sigma
TILE = 1024
NEAR = 1.15  # an estimate within this factor of a model's only level is taken for that level
FAINTEST = 0.1  # of the lowest level: training shows it a little noise down to there
BYTES_TO_TRAIN = 80  # a weight: its copies, its gradients and the optimiser's state

Levels = float | Sequence[float]


def checked_levels(sigma: Any) -> tuple[float, float]:
    """The lowest and the highest, of one noise level or a range."""
    given = list(sigma) if isinstance(sigma, tuple | list) or np.ndim(sigma) else [sigma] * 2
    levels = [checks.number(level, "sigma") for level in given]
    if len(levels) != 2 or levels[0] > levels[1]:
        raise InputError(f"sigma must be a number or a range (lowest, highest), not {sigma}")
    _require_under_white(levels[1])
    return levels[0], levels[1]


def _require_under_white(sigma: float) -> None:
    if sigma > 1:
        raise InputError(
            f"sigma is on the images' scale of 0 to 1: for {sigma:g}, pass {sigma:g}/255"
        )


class Denoiser(nn.Module):
    """Removes white Gaussian noise from images whose values run from 0 to 1.

    Untrained, it is `depth` steps of ISTA on cosine filters, for the image less `centre`.

    Args:
        sigma: The noise's deviation that it is for, or a range (lowest, highest).
        channels: 1 for grey, or 3 for colour. Either kind takes both kinds of image.
        centre: About the mean of an image.

    >>> lista.Denoiser(sigma=(0.05, 0.2), depth=2)(torch.rand(30, 45)).shape
    torch.Size([30, 45])
    """

    levels: Tensor
    centre: Tensor
    history: Any = ()  # of its training; no part of a saved file

    def __init__(
        self,
        sigma: Levels = SIGMA,
        channels: int = 1,
        depth: int = DEPTH,
        n_filters: int | None = None,
        centre: float = 0.5,
    ) -> None:
        super().__init__()
        if checks.count(channels, "channels") not in CHANNELS:
            raise InputError(f"channels must be 1 or 3, not {channels}")
        self.channels, self.depth = int(channels), checks.count(depth, "depth")
        count = checks.count(N_FILTERS[channels] if n_filters is None else n_filters, "n_filters")
        size = BYTES_TO_TRAIN * depth * count * (2 * channels * SIDE**2 + count)
        require_room(size, "this denoiser", "take fewer filters or a lower depth")
        filters = conv_lista.cosine_filters(count, channels)
        self.n_filters, step = count, largest_gain(filters, STRIDE) ** -2
        self.analysis = nn.Parameter(step * filters.repeat(depth, 1, 1, 1, 1))
        self.synthesis = nn.Parameter(filters.repeat(depth, 1, 1, 1, 1))
        self.gates = nn.Parameter(filters.new_zeros(depth, count, count))
        self.keeps = nn.Parameter(filters.new_ones(depth, count))
        self.thresholds = nn.Parameter(filters.new_full((depth, count), step * ALPHA))
        self.threshold_slopes = nn.Parameter(filters.new_zeros(depth, count))  # against log sigma
        self.register_buffer("levels", filters.new_tensor(checked_levels(sigma)))
        self.register_buffer("centre", filters.new_tensor(float(centre)))
        self.to(torch.get_default_device())

    def weights(self, sigma: Tensor) -> ConvWeights:
        """For images, less `centre` and over their `sigma`, which has one level for each."""
        kind = sigma.dtype
        low, high = self.levels.to(kind).log().unbind()
        place = (sigma.log().minimum(high) - (low + high) / 2)[:, None, None]
        thresholds = self.thresholds + place * self.threshold_slopes
        weights = self.analysis, self.synthesis, self.gates, self.keeps, thresholds
        return ConvWeights(*(weight.to(kind) for weight in weights))

    def forward(self, noisy: ArrayLike, sigma: ArrayLike | None = None, tile: int = TILE) -> Tensor:
        """Returns the clean images, in the shape and float type of `noisy` and not clipped.

        Args:
            noisy: (H, W), (H, W, C), (C, H, W) or (N, C, H, W), of any height and width.
            sigma: The noise's deviation, or one for each image; by default `noise_level(noisy)`.
            tile: About the side of the parts that it works on. It sets the memory, not the result.
        """
        given, as_given = as_batch(noisy, "noisy")
        batch = self._checked(given, isinstance(noisy, Tensor))
        with torch.autocast(batch.device.type, enabled=False):
            levels = self._estimate(batch) if sigma is None else self._given(sigma, batch)
            if is_traced():
                clean = self._clean(batch, levels)
            else:
                halo, side = (SIDE - STRIDE) * self.depth + STRIDE, checks.count(tile, "tile")
                clean = in_tiles(
                    lambda part, some: self._clean(part, levels[some]), batch, side, halo, STRIDE
                )
        return as_given(clean.to(given.dtype))

    def noise_level(self, noisy: ArrayLike) -> Tensor:
        """Returns the noise's deviation in each image, (N,), as `forward` estimates it.

        >>> round(lista.Denoiser().noise_level(0.5 + 0.02 * torch.randn(256, 256)).item(), 2)
        0.02
        """
        return self._estimate(self._checked(as_batch(noisy, "noisy")[0], isinstance(noisy, Tensor)))

    def _checked(self, batch: Tensor, was_tensor: bool) -> Tensor:
        if not is_traced():
            require_pixels(batch, "noisy")
            if was_tensor and batch.device != self.centre.device:
                places = f"noisy is on {batch.device}, but the denoiser is on {self.centre.device}"
                raise InputError(f"{places}: move one with .to()")
        return batch.to(torch.promote_types(self.centre.dtype, torch.float32)).to(
            self.centre.device
        )

    def _given(self, sigma: Any, batch: Tensor) -> Tensor:
        if is_traced():
            return torch.as_tensor(sigma).to(batch).reshape(-1).expand(batch.shape[0])
        levels = torch.as_tensor(checks.for_each_row(sigma, "sigma", (len(batch),))).flatten()
        _require_under_white(max(levels.tolist(), default=0))
        return levels.to(batch).expand(len(batch))

    def _estimate(self, batch: Tensor) -> Tensor:
        low, high = self.levels.to(batch.dtype).unbind()
        if not is_traced() and (min(batch.shape[2:]) < SIDE or not len(batch)):
            return (low * high).sqrt().expand(len(batch))
        found = noise_levels(batch.detach())
        return torch.where((low == high) & (found < low * NEAR) & (found > low / NEAR), low, found)

    def _clean(self, batch: Tensor, sigma: Tensor) -> Tensor:
        level = sigma.maximum(FAINTEST * self.levels[0])
        scaled = (batch - self.centre) / level[:, None, None, None]
        if (channels := int(batch.shape[1])) == self.channels:
            found = conv_lista.estimate(scaled, self.weights(level))
        else:
            # Rotating the channels keeps the noise white, and gathers the picture in the first.
            # A colour model sees each as grey, at the size that leaves its noise at 1.
            turn, spread = conv_lista.cosines(channels).to(batch), self.channels**-0.5
            planes = torch.einsum("ac,nchw->nahw", spread * turn, scaled).flatten(0, 1)[:, None]
            weights = self.weights(level[:, None].expand(-1, channels).flatten())
            found = conv_lista.estimate(planes.expand(-1, self.channels, -1, -1), weights)
            found = torch.einsum("ac,nahw->nchw", turn / spread, found.mean(1).reshape(batch.shape))
        # Under the faintest level, the correction falls with the variance (Tweedie's formula).
        return batch + (found - scaled) * (sigma * sigma / level)[:, None, None, None]

    def save(self, path: PathLike) -> None:
        """Write the weights and the noise levels to one safetensors file."""
        description = {"channels": self.channels, "depth": self.depth, "n_filters": self.n_filters}
        with storage.checked("denoiser"):
            _restore(*(contents := storage.as_loaded(description, self.state_dict())))
        storage.save(path, "denoiser", *contents)

    def extra_repr(self) -> str:
        levels = " to ".join(f"{255 * level:.3g}/255" for level in self.levels.unique().tolist())
        kind = "grey" if self.channels == 1 else "colour"
        return f"{kind}, {self.n_filters} filters, depth {self.depth}, sigma {levels}"


def _restore(description: dict[str, Any], tensors: storage.Tensors) -> Denoiser:
    sizes = [description[name] for name in ("depth", "n_filters", "channels")]
    if list(tensors["analysis"].shape[:3]) != sizes:
        raise InputError("its filters do not fit its description")
    denoiser = Denoiser(tensors["levels"].tolist(), sizes[2], *sizes[:2])
    denoiser.load_state_dict(tensors)
    return denoiser.eval().requires_grad_(False)


@ignores_default_device
def load_denoiser(path: PathLike) -> Denoiser:
    """Returns the denoiser that `Denoiser.save` wrote, on the CPU and frozen. Runs no stored code.

    >>> lista.Denoiser(depth=2).save("denoiser.safetensors")
    >>> lista.load_denoiser("denoiser.safetensors")
    Denoiser(grey, 64 filters, depth 2, sigma 25/255)
    """
    with storage.load(path, "denoiser") as (description, tensors):
        return _restore(description, tensors)
