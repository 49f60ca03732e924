"""Run a command under Hydra, and turn each expected failure into one line."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lista._core.errors import InputError
from lista.cli import overrides, run_folder
from lista.cli.interrupts import Interrupted, catch_signals
from lista.cli.settings import SCHEMAS

BROKEN_PIPE = 128 + 13  # the status of a program that SIGPIPE has ended


def launch(command: str, words: list[str]) -> None:
    failures, launcher = [], os.getpid()

    def task(config: DictConfig) -> None:
        try:
            from tqdm.contrib.logging import logging_redirect_tqdm

            off_the_bar = logging_redirect_tqdm([logging.getLogger("lista")])
            with off_the_bar, _card_memory_errors():
                _run(command, config)
        except (InputError, OSError, MemoryError, OmegaConfBaseException) as error:
            if os.getpid() != launcher:  # a Hydra plugin's worker
                raise
            failures.append(error)  # raised through Hydra, it would get a line of Hydra's first

    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    ConfigStore.instance().store(f"{command}_schema", SCHEMAS[command])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, where it would print a traceback
    try:
        words = overrides.prepare(words, SCHEMAS[command], command == "train")
        sys.argv = [f"lista {command}", *_place_run(words)]
        with catch_signals(), warnings.catch_warnings(), _lazy_help_allowed():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            hydra.main(str(overrides.CONFIGS), command, version_base="1.3")(task)()
        if failures:
            raise failures[0]
        sys.stdout.flush()
    except Interrupted as stop:
        _say("; ".join([f"stopped by {signal.Signals(stop.number).name}", *_notes(stop)]))
        sys.exit(128 + stop.number)
    except BrokenPipeError:  # a reader such as `head` left before the work was done
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(BROKEN_PIPE)
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
        lines = [line.strip() for line in str(cause).splitlines()[:2]]
        sys.exit(f"error: {'; '.join(lines).replace('full_key:', 'the option is')}")
    except (InputError, OSError, MemoryError) as error:
        sys.exit("; ".join([f"error: {error}", *_notes(error)]))


@contextmanager
def _lazy_help_allowed() -> Iterator[None]:
    """From Python 3.14 argparse checks that each help is text, and one of Hydra 1.3's is not."""
    parser: Any = argparse.ArgumentParser
    check, parser._check_help = getattr(parser, "_check_help", None), lambda *_: None
    try:
        yield
    finally:
        parser._check_help = check


@contextmanager
def _card_memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which is too slow to import here
            raise
        remedy = "the GPU's memory ran out: take smaller sizes, or pass device=cpu"
        raise MemoryError("; ".join([remedy, *_notes(error)])) from None


def _run(command: str, config: DictConfig) -> None:
    settings: Any = OmegaConf.to_object(OmegaConf.merge(SCHEMAS[command], _plain(config)))
    if command != "train":
        importlib.import_module(f"lista.cli.{command}").run(settings)
        return
    job = HydraConfig.get()
    place = Path(job.runtime.output_dir)
    # The folder is claimed before torch is imported, so that even an early kill can resume.
    with run_folder.claim(place, settings, job.overrides.task) as (settings, folder):
        if settings.cache == "auto":
            settings.cache = _default_cache(place, job)
        importlib.import_module("lista.cli.train").run(settings, folder)


def _default_cache(folder: Path, job: Any) -> str | None:
    """Codes can rebuild the data, so they stay where the user has put the run."""
    if job.mode is RunMode.MULTIRUN:
        cache = Path(job.sweep.dir, "teacher_cache")
    elif folder.resolve().parent == Path("outputs").resolve():
        cache = Path("outputs", "teacher_cache")
    else:
        return None
    with suppress(OSError):
        cache.chmod(0o700)  # an earlier release may have left it open
    return str(cache)


def _plain(config: DictConfig) -> Any:
    container: Any = OmegaConf.to_container(config)
    return container


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _notes(error: BaseException) -> list[str]:
    return getattr(error, "__notes__", [])


def _place_run(words: list[str]) -> list[str]:
    """Point Hydra at the folder to resume; under torchrun, only the leader has a folder."""
    given = dict(word.lstrip("+").split("=", 1) for word in words if "=" in word)
    folder = given.get("resume", "null")
    if not run_folder.leads():
        folder = "."
    if overrides.SWEEP_FLAGS & set(words) and (
        folder != "null" or "TORCHELASTIC_RUN_ID" in os.environ
    ):
        raise InputError("--multirun goes with neither resume nor torchrun; take one run at a time")
    if folder == "null":
        return words
    return [f"hydra.run.dir={folder}", *(w for w in words if not w.startswith("hydra.run.dir="))]
