"""What a trained denoiser does to held-out images, in figures and in pictures."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import pad

from lista.encoders.denoiser import Denoiser
from lista.training.crops import Pieces
from lista.training.dashboard import Dashboard

MAX_PIECES, MAX_SIDE = 8, 256


def psnr(found: Tensor, clean: Tensor) -> float:
    return float(-10 * (found - clean).square().mean().clamp(min=1e-12).log10())


def trials(denoiser: Denoiser, pieces: Pieces) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Some clean pieces, each with noise at the model's middle level, and denoised."""
    generator, sigma, found = np.random.default_rng(0), float(denoiser.levels.prod().sqrt()), []
    for piece in pieces.pieces[:: -(-len(pieces.pieces) // MAX_PIECES)]:
        top, left = (max(0, side - MAX_SIDE) // 2 for side in piece.shape[1:])
        clean = piece[:, top : top + MAX_SIDE, left : left + MAX_SIDE].copy()
        noisy = clean + sigma * generator.standard_normal(clean.shape, np.float32)
        denoised = denoiser(noisy, sigma).clamp(0, 1).cpu()
        found.append((torch.from_numpy(clean), torch.from_numpy(noisy), denoised))
    return found


def show(dashboard: Dashboard, denoiser: Denoiser, pieces: Pieces) -> None:
    dashboard.figure("denoiser/filters", _filters(denoiser))
    for number, trial in enumerate(trials(denoiser, pieces)[:3], 1):
        dashboard.figure(f"denoiser/before_and_after_{number}", _comparison(*trial))


def _draw(axes: Axes, image: Tensor, title: str) -> None:
    pixels = image.clamp(0, 1).expand(3, -1, -1).movedim(0, 2).numpy()
    axes.imshow(pixels, interpolation="nearest")
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def _comparison(clean: Tensor, noisy: Tensor, denoised: Tensor) -> Figure:
    width = np.clip(12 * clean.shape[2] / clean.shape[1], 6, 12)
    figure = Figure(figsize=(width, 4.4), layout="constrained")
    first, second, third = figure.subplots(1, 3)
    _draw(first, noisy, f"Noisy, {psnr(noisy, clean):.2f} dB")
    _draw(second, denoised, f"Denoised, {psnr(denoised, clean):.2f} dB")
    _draw(third, clean, "Clean")
    return figure


def _filters(denoiser: Denoiser) -> Figure:
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    banks = {
        "The first layer's analysis filters": denoiser.analysis[0],
        "The last layer's synthesis filters": denoiser.synthesis[-1],
    }
    columns = int(np.ceil(denoiser.n_filters**0.5))
    for axes, (title, bank) in zip(figure.subplots(1, 2), banks.items(), strict=True):
        shades = 0.5 + bank.cpu() / (2 * bank.cpu().abs().amax((1, 2, 3), keepdim=True))
        framed = pad(
            pad(shades, (0, 1, 0, 1), value=1), (0,) * 7 + (-len(bank) % columns,), value=1
        )
        grid = framed.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
        _draw(axes, grid, title)
    return figure
