"""Claim a run folder: never another run's, and when resuming, with the settings it began with."""

import dataclasses
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import yaml
from omegaconf import OmegaConf

from lista._core.atomic import write_atomically
from lista._core.errors import InputError
from lista.cli.settings import Train
from lista.data.dataset import Reading

CONFIG, LOCK, STAGES, METRICS = "config.yaml", ".lock", "stages", "metrics.json"
ENCODER, CLASSIFIER = "encoder.safetensors", "classifier.safetensors"
DENOISER = "denoiser.safetensors"
MAY_CHANGE = ("resume", "device", "cache")
# A reader may ask what it did not when the run began. The data's fingerprint checks the answer.
ANSWERS = [f"data.{name}" for name in vars(Reading()) if name not in ("image_size", "pixel_scale")]


def leads() -> bool:
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


@contextmanager
def claim(folder: Path, settings: Train, words: list[str]) -> Iterator[tuple[Train, Path | None]]:
    """Yields the settings in force and the folder, which only the leading process has."""
    for part in settings.data, settings.dictionary:
        part.path = part.path and os.path.abspath(os.path.expanduser(part.path))
    if labels := settings.data.label_file:
        settings.data.labels = os.path.abspath(os.path.expanduser(labels))
    if not leads():
        yield settings, None
        return
    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another run is using {folder}") from None
    started = False
    try:
        if settings.resume is not None and (folder / CONFIG).exists():
            settings = _resumed(folder, settings, words)
        else:
            _start(folder, settings, words)
            started = True
        for leftover in folder.rglob(".*.partial"):
            leftover.unlink()
        yield settings, folder
    except BaseException as error:
        if started and isinstance(error, InputError) and len(list(folder.glob(f"{STAGES}/*"))) <= 1:
            shutil.rmtree(folder / STAGES, ignore_errors=True)  # at most the data's fingerprint
            (folder / CONFIG).unlink()
        elif not isinstance(error, InputError):
            error.add_note(f"continue with resume={shlex.quote(str(folder))}")
        raise
    finally:
        lock.release()
        with suppress(OSError):
            (folder / LOCK).unlink(missing_ok=True)
            folder.rmdir()


def _has_own_settings(words: list[str]) -> bool:
    return any(word.lstrip("+").partition("=")[0] not in MAY_CHANGE for word in words)


def _start(folder: Path, settings: Train, words: list[str]) -> None:
    names = CONFIG, STAGES, METRICS, ENCODER, CLASSIFIER, DENOISER
    if any((folder / name).exists() for name in names):
        raise InputError(
            f"{folder} already holds a run: choose another hydra.run.dir, "
            f"or continue it with resume={shlex.quote(str(folder))}"
        )
    if settings.resume is not None and not _has_own_settings(words):
        raise InputError(f"{folder} holds no run to resume: it has no {CONFIG}")
    text = yaml.safe_dump(dataclasses.asdict(settings), sort_keys=False, allow_unicode=True)
    write_atomically(folder / CONFIG, text.encode())


def _resumed(folder: Path, given: Train, words: list[str]) -> Train:
    try:
        content = (folder / CONFIG).read_text("utf-8").replace("${", r"\${")
        saved: Any = OmegaConf.to_object(OmegaConf.merge(Train, yaml.safe_load(content)))
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{folder / CONFIG} is damaged: {error}") from None
    saved = dataclasses.replace(saved, resume=given.resume)
    for word in words:
        if (name := word.lstrip("+").partition("=")[0]) in MAY_CHANGE:
            setattr(saved, name, getattr(given, name))
        elif name in ANSWERS and not (folder / METRICS).exists():
            option = name.removeprefix("data.")
            setattr(saved.data, option, getattr(given.data, option))
            words = [other for other in words if other != word]
    if _has_own_settings(words):
        for name, value in vars(given).items():
            if name not in MAY_CHANGE and value != getattr(saved, name):
                raise InputError(
                    f"the settings under `{name}` differ from those in {folder / CONFIG}: "
                    "pass resume= alone, or start a new run"
                )
    return saved
