"""Denoisers trained on BSDS500's training photographs, on BSD68 and beside the `bm3d` package."""

import functools
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import lista
from lista._core.timing import Timed
from lista.data.dataset import Reading
from lista.data.folders import find_images
from lista.data.photographs import Photographs
from scripts.benchmarks.tables import Table, duration, megabytes, ratio
from scripts.benchmarks.timing import COMMAND, best, in_process, once
from scripts.benchmarks.workloads import MissingData, Setting, photographs

PUBLISHED = {15: ("31.07", "31.73"), 25: ("28.57", "29.23"), 50: ("25.62", "26.23")}  # BM3D, DnCNN
SHAPES = (32, 32), (512, 512), (512, 512, 3), (3000, 4000, 3)


@functools.cache
def _trained(setting: Setting, *levels: int) -> Timed:
    """With the default settings. The time includes reading the files, but not compiling."""
    setting.need("berkeley")
    images = Photographs(photographs(setting, "train"), colour=False)
    lista.train_denoiser([images[0]], steps=1, device=setting.device)
    sigma = levels[0] / 255, levels[-1] / 255
    seconds, denoiser = once(lista.train_denoiser, images, sigma, device=setting.device)
    return Timed(seconds, denoiser.to(setting.device))


def _bsd68(setting: Setting) -> list[np.ndarray]:
    return [file.read() for file in find_images(setting.need("bsd68"), Reading())[0]]


def _noisy(image: np.ndarray, level: int, seed: int = 0) -> np.ndarray:
    noise = np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    return image + level / 255 * noise


def _psnr(found: Any, clean: np.ndarray) -> float:
    return -10 * np.log10(np.mean((torch.as_tensor(found).cpu().numpy().clip(0, 1) - clean) ** 2))


def _mean_psnr(denoise: Callable[[Any], Any], images: Sequence[np.ndarray], level: int) -> str:
    scores = [_psnr(denoise(_noisy(x, level, seed)), x) for seed, x in enumerate(images)]
    return f"{np.mean(scores):.2f}"


def _on_bsd68(name: str, setting: Setting, *levels: int) -> Table:
    images, denoiser, rows = _bsd68(setting), _trained(setting, *levels).result, []
    for level, published in PUBLISHED.items():
        calls = functools.partial(denoiser, sigma=level / 255), denoiser
        rows.append([level, *(_mean_psnr(call, images, level) for call in calls), *published])
    return Table(name, ["σ", "σ given", "σ estimated", "BM3D", "DnCNN"], rows)


def one_level(setting: Setting) -> Iterator[Table]:
    yield _on_bsd68("denoising", setting, 25)
    seconds, denoiser = _trained(setting, 25)
    row = denoiser.extra_repr(), f"{denoiser.history[-1]['step']:,}", f"{seconds / 60:.1f} minutes"
    yield Table("denoising-training", ["Model", "Steps", "Training"], [row])


def range_of_levels(setting: Setting) -> Iterator[Table]:
    yield _on_bsd68("denoising-range", setting, 15, 50)


def speed(setting: Setting) -> Iterator[Table]:
    try:
        import bm3d
    except ImportError:
        raise MissingData('it needs bm3d: pip install ".[benchmark]"') from None

    images, denoiser = _bsd68(setting), _trained(setting, 25).result
    clean = np.block([[image[:256, :256] for image in images[at : at + 2]] for at in (0, 2)])
    calls = {"`denoiser(noisy)`": lambda noisy: denoiser(noisy).cpu()}
    for name, profile in ("", bm3d.BM3DProfile()), (", quick profile", bm3d.BM3DProfileLC()):
        profile.num_threads = torch.get_num_threads()
        calls[f"`bm3d`{name}"] = functools.partial(bm3d.bm3d, sigma_psd=25 / 255, profile=profile)
    times = {name: best(call, _noisy(clean, 25)) for name, call in calls.items()}
    ours = next(iter(times.values())).seconds
    rows = [
        [name, duration(time), ratio(time / ours), f"{_psnr(found, clean):.2f}"]
        for name, (time, found) in times.items()
    ]
    yield Table("denoising-speed", ["512×512, σ = 25", "Time", "Against ours", "PSNR"], rows)


def commands(setting: Setting) -> Iterator[Table]:
    """The bundled experiment, and its model through each interface."""
    with tempfile.TemporaryDirectory() as name:
        folder, device, rows = Path(name), f"device={setting.device}", []
        lista.train_denoiser([torch.rand(40, 40)], steps=1)  # compiles
        words = "train", "+experiment=denoise", "hydra.run.dir=run", device
        seconds = in_process(COMMAND, *words, cwd=folder).seconds
        metrics = json.loads((folder / "run" / "metrics.json").read_text())
        scores = (f"{metrics[key]:.2f}" for key in ("psnr_noisy", "psnr_denoised"))
        row = "`+experiment=denoise`", duration(seconds), *scores
        header = "`lista train`", "Time", "Held-out PSNR before", "After"
        yield Table("denoising-run", header, [row])

        denoiser = lista.load_denoiser(folder / "run" / "denoiser.safetensors").to(setting.device)
        for shape in SHAPES:
            picture = Image.fromarray(load_sample_image("china.jpg")).resize(shape[1::-1])
            clean = np.asarray(picture if len(shape) == 3 else picture.convert("L"), np.float32)
            noisy = (255 * _noisy(clean / 255, 25).clip(0, 1)).round().astype(np.uint8)
            Image.fromarray(noisy).save(folder / "in.png", compress_level=1)
            files = "model=run", "input=in.png", "output=out.png", "overwrite=true"
            run = in_process(COMMAND, "denoise", *files, device, cwd=folder)
            seconds = best(lambda image: denoiser(image).cpu(), noisy).seconds
            costs = duration(seconds), duration(run.seconds), megabytes(run.peak_bytes)
            rows.append(["×".join(map(str, shape)), *costs])
    header = "Image", "`denoiser(noisy)`", "`lista denoise`, PNG", "Its peak memory"
    yield Table("denoising-calls", header, rows)
