"""The commands in fresh processes: start-up, whole runs, scaling, memory and kills."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from scripts.benchmarks.tables import Table, duration, megabytes, percent, ratio
from scripts.benchmarks.timing import COMMAND, Process, in_process, start
from scripts.benchmarks.workloads import Setting, patch_workload

KILLS, SMALL_ROWS, MAPPED_ROWS = 20, 100_000, 2_000_000
SOLVE = "import numpy, lista; lista.solve(numpy.ones((9, 20)), numpy.eye(20), 0.1)"
MAPPED_SOLVE = """
import numpy, lista
from scripts.benchmarks.timing import memory
x, atoms = numpy.load("x.npy", mmap_mode="r"), numpy.load("atoms.npy")
lista.solve(x[:99], atoms, 0.5, sparse=True)
before, codes = memory("VmRSS"), lista.solve(x, atoms, 0.5, sparse=True).codes
output = codes.values().nbytes + codes.col_indices().nbytes + codes.crow_indices().nbytes
print(x.nbytes, output, memory("VmHWM") - before - x.nbytes - output)
"""


@contextmanager
def _workplace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _train(folder: Path, name: str, *words: str) -> Process:
    return in_process(COMMAND, "train", *words, "cache=null", f"hydra.run.dir={name}", cwd=folder)


def start_up(setting: Setting) -> Iterator[Table]:
    def quickest(program: str, *words: str) -> str:
        return duration(min(in_process(program, *words).seconds for _ in range(3)))

    with _workplace() as folder:
        first = in_process(SOLVE, env=os.environ | {"NUMBA_CACHE_DIR": str(folder)})
    rows = [
        ["`lista --help`", quickest(COMMAND, "--help")],
        ["`lista train --help`", quickest(COMMAND, "train", "--help")],
        ["`import lista`", quickest("import lista")],
        ["`import torch`, for comparison", quickest("import torch")],
        ["Import and one `lista.solve`", quickest(SOLVE)],
        ["The same on first use, which compiles the teacher", duration(first.seconds)],
    ]
    yield Table("start-up", ["In a fresh process", "Time"], rows)


def runs(setting: Setting) -> Iterator[Table]:
    jobs = {f"+experiment={name}": "" for name in ("lista", "lfista", "patches")}
    if setting.yale is not None:
        jobs |= dict.fromkeys(
            ("+experiment=yaleb", "+experiment=yaleb_robust", "data=files"), str(setting.yale)
        )
    rows = []
    with _workplace() as folder:
        _train(folder, "warm-up", "training.steps=1")
        for number, (job, path) in enumerate(jobs.items()):
            run = _train(folder, str(number), job, *[f"data.path={path}"] * bool(path))
            metrics = json.loads((folder / str(number) / "metrics.json").read_text())
            keys = "accuracy_exact", "accuracy_learned"
            scores = [percent(metrics[key]) if key in metrics else "" for key in keys]
            rows.append([f"`{job}`" + " on Yale B" * bool(path), f"{run.seconds:.0f} s", *scores])
    yield Table("runs", ["`lista train`", "Time", "Exact SRC", "Learned SRC"], rows)


def all_of_mnist(setting: Setting) -> Iterator[Table]:
    with _workplace() as folder:
        _train(folder, "warm-up", "training.steps=1")
        run = _train(folder, "run", "data=mnist", f"data.path={setting.need('mnist')}")
        metrics = json.loads((folder / "run" / "metrics.json").read_text())
    row = f"{metrics['gallery_samples']:,}", percent(metrics["accuracy_learned"])
    speed = duration(1 / metrics["queries_per_second_learned"])
    costs = percent(metrics["rejected_share"], 1), speed, f"{run.seconds:.0f} s"
    header = "Samples", "Accuracy", "Rejected, %", "A query", "The whole run", "Peak memory"
    yield Table("all-of-mnist", header, [[*row, *costs, megabytes(run.peak_bytes)]])


def scaling(setting: Setting) -> Iterator[Table]:
    work, found = patch_workload(setting, 100), []
    fixed = "data=files", "dictionary.n_atoms=100", "alpha=0.5", "training.max_rows=null"
    with _workplace() as folder:
        _train(folder, "digits", "training.steps=10")
        for n_rows in SMALL_ROWS, 10 * SMALL_ROWS:
            np.save(folder / "x.npy", np.resize(work.x, (n_rows, 100)))
            np.save(folder / "queries.npy", np.resize(abs(work.x[:, :64]), (n_rows, 64)))
            steps, run = f"training.steps={n_rows // 256}", f"run{n_rows}"
            found.append([_train(folder, run, *fixed, "data.path=x.npy", steps)])
            for words in (
                ("encode", f"model={run}", "input=x.npy", f"output={run}.npz"),
                ("classify", "model=digits", "input=queries.npy", f"output={run}.csv"),
            ):
                found[-1].append(in_process(COMMAND, *words, cwd=folder))
        rows = [
            [f"`{name}`", *(f"{duration(p.seconds)}, {megabytes(p.peak_bytes)}" for p in pair)]
            + [ratio(pair[1].seconds / pair[0].seconds)]
            for name, *pair in zip(("train", "encode", "classify"), *found, strict=True)
        ]
        header = (
            "Time, peak memory",
            f"{SMALL_ROWS:,} rows",
            f"{10 * SMALL_ROWS:,} rows",
            "Time ratio",
        )
        yield Table("scaling", header, rows)

        np.save(folder / "x.npy", np.resize(work.x, (MAPPED_ROWS, 100)))
        np.save(folder / "atoms.npy", work.atoms)
        solved = in_process(MAPPED_SOLVE, cwd=folder)
        sizes = (megabytes(max(0, int(size))) for size in solved.output.split()[-3:])
        row = f"{MAPPED_ROWS:,}", duration(solved.seconds), *sizes
        yield Table("memory", ["Rows", "Time", "Input", "Output", "Working memory"], [row])


def kills(setting: Setting) -> Iterator[Table]:
    """Each run is killed at random moments, and resumed, until it ends."""
    words = "+experiment=patches", "dictionary.steps=400", "training.steps=1000", "device=cpu"
    generator, killed, same = np.random.default_rng(0), 0, []
    with _workplace() as folder:
        seconds = _train(folder, "unbroken", *words).seconds
        expected = load_file(folder / "unbroken" / "encoder.safetensors")
        while killed < KILLS:
            shutil.rmtree(folder / "run", ignore_errors=True)
            command = COMMAND, "train", *words, "cache=null", "resume=run"
            while not (folder / "run" / "metrics.json").exists():
                quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                with start(*command, cwd=folder, **quiet) as child:
                    with suppress(subprocess.TimeoutExpired):
                        if child.wait(generator.uniform(0.02, 0.6) * seconds):
                            raise RuntimeError("a resumed run failed")
                    killed += child.poll() is None
                    child.kill()
            found = load_file(folder / "run" / "encoder.safetensors")
            same.append(all(np.array_equal(found[name], expected[name]) for name in expected))
    header = "Kills", "Runs that they fell in", "Runs with the unbroken run's weights"
    yield Table("kills", header, [[killed, len(same), sum(same)]])
