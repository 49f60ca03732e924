"""The lines that end a run."""

import shlex
from pathlib import Path
from typing import Any

from lista.workflows.run_folder import CLASSIFIER, ENCODER


def _encoder_table(metrics: dict[str, Any]) -> list[str]:
    rows = "held-out" if metrics["held_out_rows"] else "training"
    title = "{n_atoms:,} atoms, alpha {alpha:.3g}, depth {depth}".format(**metrics)
    lines = [f"{title}, on {rows} rows", f"{'':<22}{'code error':>12}{'rows/s':>14}"]
    names = {"learned": f"learned {metrics['arch']}", "ista": "ISTA", "fista": "FISTA"}
    for key, name in (names | {"teacher": "teacher (exact)"}).items():
        error, speed = metrics.get(f"code_error_{key}", 0), metrics[f"rows_per_second_{key}"]
        lines.append(f"{name:<22}{error:>12.4g}{speed:>14,.0f}")
    return [*lines, ""]


def _classifier_table(metrics: dict[str, Any]) -> list[str]:
    title = "SRC fitted on {gallery_samples:,} samples, on {held_out_rows:,} held-out rows"
    lines = [title.format(**metrics), f"{'':<22}{'accuracy':>12}{'queries/s':>14}"]
    for name in "exact", "learned":
        accuracy, speed = metrics[f"accuracy_{name}"], metrics[f"queries_per_second_{name}"]
        lines.append(f"{name:<22}{accuracy:>12.2%}{speed:>14,.0f}")
    return [*lines, ""]


def report(metrics: dict[str, Any], folder: Path) -> str:
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    lines = [""]
    lines += _encoder_table(metrics) if "arch" in metrics else []
    lines += _classifier_table(metrics) if "accuracy_exact" in metrics else []
    lines.append(f"TensorBoard:  tensorboard --logdir {shlex.quote(str(folder))}")
    for name, file in ("encoder", ENCODER), ("classifier", CLASSIFIER):
        if (folder / file).exists():
            lines.append(f"In Python:    {name} = lista.load_{name}({str(folder / file)!r})")
    return "\n".join(lines)
