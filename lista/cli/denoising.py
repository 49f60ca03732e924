"""The run's path for `+experiment=denoise`."""

import dataclasses
import json
import math
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from lista._core.atomic import write_atomically
from lista.cli import sources
from lista.cli.run_folder import DENOISER, METRICS, STAGES
from lista.cli.saved_stages import SavedStages
from lista.cli.settings import Train, as_number, refuse_unused
from lista.cli.teacher_cache import TeacherCache, fingerprint
from lista.data.photographs import Photographs
from lista.encoders.denoiser import DEPTH
from lista.training import crops
from lista.training.dashboard import Dashboard
from lista.training.denoising import DenoiserPlan
from lista.training.denoising_pictures import psnr, trials
from lista.training.distributed import Ranks


def train(settings: Train, folder: Path | None, ranks: Ranks) -> None:
    own, length = settings.denoiser, (settings.training.steps, settings.training.batch_size)
    levels = [as_number(level, "denoiser.sigma") for level in np.ravel(own.sigma).tolist()]
    sigma: Any = levels if np.ndim(own.sigma) else levels[0]
    depth = DEPTH if settings.encoder.depth is None else settings.encoder.depth
    plan = DenoiserPlan(sigma, depth, settings.dictionary.n_atoms, *length, settings.seed)
    _refuse_unused(settings)
    device = ranks.device(settings.device, math.inf)
    files, skipped = sources.photographs(settings.data)
    pool = crops.gather(Photographs(files, own.colour), settings.seed, ranks.leads)
    if ranks.leads:
        kind = "grey" if pool.training.channels == 1 else "colour"
        rest = f"; skipped {skipped:,} other files" * bool(skipped)
        pixels = f"{pool.training.n_pixels:,} {kind} pixels to train on"
        print(f"Data: {len(files):,} images, {pixels}{rest}.", flush=True)

    stages = SavedStages(folder and folder / STAGES, TeacherCache(None, folder, ranks), ranks, None)
    stages.require_same_data(fingerprint([fingerprint(piece) for piece in pool.training.pieces]))
    if folder is None:
        plan.train(pool, device, stages, None)
        return
    with closing(Dashboard(folder)) as dashboard:
        denoiser = plan.train(pool, device, stages, dashboard)
        denoiser.save(folder / DENOISER)
        scores = [
            [psnr(x, clean) for x in pair] for clean, *pair in trials(denoiser, pool.validation)
        ]
        before, after = np.mean(scores, 0).tolist()
        metrics = {
            "denoiser": denoiser.extra_repr(),
            "held_out": pool.validation is not pool.training,
            "psnr_noisy": before,
            "psnr_denoised": after,
        }
        dashboard.results(dataclasses.asdict(settings), metrics)
    write_atomically(folder / METRICS, json.dumps(metrics, indent=2).encode())


def _refuse_unused(settings: Train) -> None:
    given = {
        "alpha": settings.alpha is not None,
        "positive": settings.positive,
        "l2": settings.l2,
        "encoder": settings.encoder.arch or settings.encoder.options,
        "dictionary.path": settings.dictionary.path,
    }
    refuse_unused(settings, "a denoiser", given)
