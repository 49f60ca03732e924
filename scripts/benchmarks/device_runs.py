"""What training asks of a GPU, counted on the simulated one. Nothing here is a time."""

import contextlib
import io
import itertools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import lista
from lista.cli import main
from lista.training.checkpoints import Checkpoints
from scripts.benchmarks.tables import Table
from scripts.benchmarks.workloads import Setting, gaussian, subspaces

STEPS = 9
COUNTED = "operations", "replayed_operations", "waits"
HEADER = "Launched by the host", "Within graph replays", "Host waits"


@contextlib.contextmanager
def _counted_on_a_small_card() -> Iterator[Any]:
    """An encoder's launches are counted, but torch computes them: their PTX would take minutes."""
    from lista.kernels.gpu import layers
    from tests.simulated_gpu import counting, hooked, simulated_gpu
    from tests.simulated_gpu.counts import count_operation
    from tests.simulated_gpu.machine import unwatched

    def stand_in(event: Any, proceed: Callable[[], Any]) -> Any:
        if event.name != "layer_kernel":
            return proceed()
        mixed, shrunk, right, *values = event.args[:6]
        values = [value for value in values if value is not None]
        with unwatched():
            found = layers.in_torch(forms[-1], right, values, event.args[6:12], event.args[12])
            for out, result in zip((mixed, shrunk), found, strict=True):
                if out is not None:
                    out.copy_(result)
        return count_operation(event.name)

    def vouch(trial: Any, *variant: Any) -> None:
        original(trial, *variant)
        forms[:] = variant[:1]

    forms: list[Any] = []
    original = layers.backend.vouch
    with (
        simulated_gpu(memory=4e9, finds_races=False),
        patch.object(layers.backend, "vouch", vouch),
        hooked(stand_in),
        counting() as counts,
    ):
        yield counts
    lista.clear_cache()


def _usual_step(job: Callable[[], Any]) -> list[int]:
    """The median counts of the job's last steps, between which its loop asks whether to save."""
    seen = []
    with _counted_on_a_small_card() as counts:

        def due(_: Checkpoints) -> bool:
            seen.append([getattr(counts, name) for name in COUNTED])
            return False

        with patch.object(Checkpoints, "due", due):
            job()
    steps = [[b - a for a, b in zip(*pair, strict=True)] for pair in itertools.pairwise(seen[-6:])]
    return [statistics.median_high(column) for column in zip(*steps, strict=True)]


def device_runs(setting: Setting) -> Iterator[Table]:
    x, atoms = (part.astype("float32") for part in gaussian(300, 100, 64))
    options: dict[str, Any] = {"steps": STEPS, "device": "cuda"}
    jobs: dict[str, Callable[[], Any]] = {
        f"Training `{arch}`": partial(lista.train_encoder, x, atoms, 0.2, arch=arch, **options)
        for arch in ("admm", "lista")
    }
    for name, coder in ("five folds", {"alpha": 0.1}), ("robust coder", {"robust": True}):
        classifier = lista.SRC("learned", **coder | options)
        jobs[f"Training SRC's {name}"] = partial(classifier.fit, *subspaces(4, 0))
    jobs["Learning a dictionary"] = partial(lista.learn_dictionary, x, 100, 0.2, **options)
    rows = [[name, *(f"{n:,}" for n in _usual_step(job))] for name, job in jobs.items()]
    yield Table("device-steps", ["One step, simulated", *HEADER], rows)

    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        _counted_on_a_small_card() as counts,
    ):
        main(["train", "+experiment=lista", "device=cuda", f"hydra.run.dir={folder}/run"])
    cells = *(f"{getattr(counts, name):,}" for name in COUNTED), f"{counts.peak_bytes / 1e9:.2f} GB"
    header = "A whole run, simulated", *HEADER, "Peak of live tensors"
    yield Table("device-run", header, [["`+experiment=lista device=cuda`", *cells]])
