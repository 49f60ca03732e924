"""`lista denoise`: clean an image file, or each in a folder or zip."""

import os
import sys
from collections import Counter
from pathlib import Path

import torch

from lista._core.atomic import write_atomically
from lista._core.batches import require_pixels
from lista._core.devices import resolve_device
from lista._core.errors import InputError
from lista._core.progress import progress_bar
from lista.cli.inputs import model_file
from lista.cli.run_folder import DENOISER
from lista.cli.settings import Denoise, as_number
from lista.data.dataset import printable
from lista.data.files import existing
from lista.data.folders import find_images
from lista.data.images import ImageFile
from lista.data.photographs import Photograph, read_photograph
from lista.encoders.denoiser import Denoiser, checked_levels, load_denoiser


def run(settings: Denoise) -> None:
    sigma = (
        None if settings.sigma is None else checked_levels(as_number(settings.sigma, "sigma"))[0]
    )
    settings.data.allow("images to denoise", "exclude", "encoding", "pixel_scale")
    source = existing(settings.input, "input")
    if not settings.output:
        raise InputError("output is needed: pass output=FILE or output=FOLDER")
    output, device = Path(settings.output).expanduser(), resolve_device(settings.device)
    denoiser = load_denoiser(model_file(settings, DENOISER)).to(device)
    files, skipped = find_images(source, settings.data)
    alone = source.is_file() and source.suffix.lower() != ".zip"
    if alone and not (output.is_dir() or settings.output.endswith(("/", os.sep))):
        jobs = [(files[0], output)]
    else:
        jobs = _in_folder(files, source, output)
    _require_free(jobs, source, settings.overwrite)
    if skipped:
        print(f"Skipped {skipped:,} other files.", file=sys.stderr)

    levels = []
    with progress_bar(not alone, "denoise", len(jobs), "image") as bar:
        for file, target in jobs:
            try:
                photograph = read_photograph(file)
                if target.suffix != Path(file.name).suffix:
                    photograph = photograph.as_format_of(target)
                photograph, level = _cleaned(photograph, denoiser, sigma)
                # A disk that ignores case may take two names for one.
                _require_free([(file, target)], source, settings.overwrite)
                write_atomically(target, photograph.encoded())
                levels.append(level)
            except InputError as error:
                if alone:
                    raise
                bar.write(f"warning: {printable(error)}", file=sys.stderr)
            bar.update()
    if levels:
        ends = dict.fromkeys(f"{255 * level:.1f}/255" for level in (min(levels), max(levels)))
        count = f"{len(levels):,} image{'s' * (len(levels) > 1)}"
        found = "estimated at" if sigma is None else "of"
        print(f"Wrote {count} to {output}, for noise {found} {' to '.join(ends)}")
    if failed := len(jobs) - len(levels):
        raise InputError(f"{failed:,} of the {len(jobs):,} images could not be cleaned; see above")


def _in_folder(files: list[ImageFile], source: Path, output: Path) -> list[tuple[ImageFile, Path]]:
    """Each keeps its name and its sub-folder. An earlier output within the input is no input."""
    if output.exists() and not output.is_dir():
        raise InputError(
            f"output must be a folder for the images of {source}, but {output} is a file"
        )
    if source.is_dir() and source.resolve() in (inner := output.resolve()).parents:
        files = [file for file in files if inner not in (source / file.name).resolve().parents]
    if not files:
        raise InputError(f"{source} holds no images outside {output}")
    jobs = [(file, output / Path(file.name).relative_to(Path(file.name).anchor)) for file in files]
    target, count = Counter(target for _, target in jobs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} images would be written to {printable(target)}: rename them")
    return jobs


def _require_free(jobs: list[tuple[ImageFile, Path]], source: Path, overwrite: bool) -> None:
    taken = [target for _, target in jobs if os.path.lexists(target)]
    inputs = {(source / file.name if source.is_dir() else source).resolve() for file, _ in jobs}
    for target in taken:
        if target.resolve() in inputs:
            raise InputError(f"{printable(target)} is an input too; choose another output")
    if taken and not overwrite:
        others = f", as do {len(taken) - 1:,} more" * (len(taken) > 1)
        raise InputError(
            f"{printable(taken[0])} exists{others}: choose another output, or pass overwrite=true"
        )


def _cleaned(
    photograph: Photograph, denoiser: Denoiser, sigma: float | None
) -> tuple[Photograph, float]:
    noisy = torch.from_numpy(photograph.colours())[None]
    require_pixels(noisy, photograph.name)
    noisy = noisy.to(denoiser.centre.device)
    level = float(denoiser.noise_level(noisy)) if sigma is None else sigma
    return photograph.with_colours(denoiser(noisy, level)[0].cpu().numpy()), level
