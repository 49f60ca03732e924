"""Measure, and write the tables and plots of the docs."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lista._core import checks
from lista._core.atomic import atomic_path, write_atomically
from lista._core.devices import resolve_device
from lista._core.errors import InputError
from lista.data.files import existing
from lista.kernels import backend
from scripts.benchmarks.sections import PROFILES, SECTIONS
from scripts.benchmarks.tables import Table
from scripts.benchmarks.workloads import MissingData, Setting

RESULTS = "benchmarks.md"


@dataclass
class Benchmark:
    """Set any of these as name=value.

    profile   full, or quick for the main speed ratios in under ten minutes
    only      a list of sections, as in [teacher,encoders], in place of the profile's
    berkeley  the BSDS500 image folder, with train/ and val/
    bsd68     the folder of the 68 grey test images for denoising
    yale      the CroppedYale folder
    mnist     torchvision's root for MNIST
    jasper    the Jasper Ridge folder
    older     a checkout of an earlier version, for autocast and training to compare with
    page      a Markdown page whose marked tables are rewritten; by default a new one in outputs/
    device    auto, cpu or cuda
    """

    profile: str = "full"
    only: list[str] | None = None
    berkeley: str | None = None
    bsd68: str | None = None
    yale: str | None = None
    mnist: str | None = None
    jasper: str | None = None
    older: str | None = None
    page: str | None = None
    device: str = "auto"


def main(words: list[str]) -> None:
    if {"-h", "--help"} & set(words):
        print(Benchmark.__doc__)
        return
    try:
        given: Any = OmegaConf.to_object(OmegaConf.merge(Benchmark, OmegaConf.from_cli(words)))
        run(given)
    except (InputError, OmegaConfBaseException) as error:
        sys.exit(f"error: {str(error).splitlines()[0]}")


def run(settings: Benchmark) -> None:
    profile = PROFILES[checks.choice(settings.profile, "profile", PROFILES)]
    names = [checks.choice(name, "only", SECTIONS) for name in settings.only or profile]
    paths = {
        name: getattr(settings, name)
        for name in ("berkeley", "bsd68", "yale", "mnist", "jasper", "older")
    }
    paths = {name: path and existing(path, name).resolve() for name, path in paths.items()}
    device, page = resolve_device(settings.device), _page(settings)
    setting = Setting(**paths, device=device, quick=settings.profile == "quick")
    # Another device's tables, or shortened ones, must not replace the full ones.
    suffix = f"-{device.type}" * (device.type != "cpu") + "-quick" * setting.quick
    for name in names:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        try:
            for result in SECTIONS[name](setting):
                if backend.failed:
                    sys.exit(f"error: these kernels cannot run: {sorted(backend.failed)}")
                if isinstance(result, Table):
                    table = result._replace(name=result.name + suffix)
                    print(table.markdown(), flush=True)
                    text = page.read_text("utf-8") if page.exists() else "# Benchmarks\n"
                    write_atomically(page, table.placed_in(text).encode())
                else:
                    with atomic_path(page.with_name(f"{result[0]}{suffix}.png")) as temporary:
                        result[1].savefig(temporary, format="png", dpi=110)
        except MissingData as reason:
            if settings.only:
                raise InputError(f"cannot measure {name}: {reason}") from None
            print(f"Skipped {name}: {reason}", file=sys.stderr)
    print(f"The tables are in {page}")


def _page(settings: Benchmark) -> Path:
    if settings.page is not None:
        return existing(settings.page, "page")
    return Path("outputs", time.strftime("benchmark_%Y-%m-%d_%H-%M-%S"), RESULTS)
