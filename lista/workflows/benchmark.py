"""`lista benchmark`: measure, and write the tables and plots of the docs."""

import sys
import time
from pathlib import Path

from lista import checks
from lista.atomic import atomic_path, write_atomically
from lista.benchmarks.sections import SECTIONS
from lista.benchmarks.tables import Table
from lista.benchmarks.workloads import MissingData, Setting
from lista.data.files import existing
from lista.errors import InputError
from lista.workflows.settings import Benchmark

RESULTS = "benchmarks.md"


def run(settings: Benchmark) -> None:
    names = [checks.choice(name, "only", SECTIONS) for name in settings.only or SECTIONS]
    paths = {name: getattr(settings, name) for name in ("berkeley", "yale", "mnist")}
    paths = {name: path and existing(path, name).resolve() for name, path in paths.items()}
    setting, page = Setting(**paths, device=checks.resolve_device(settings.device)), _page(settings)
    suffix = "" if setting.device.type == "cpu" else f"-{setting.device.type}"
    for name in names:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        try:
            for result in SECTIONS[name](setting):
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
