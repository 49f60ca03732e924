"""The lines that end a run."""

import os
import shlex
from pathlib import Path
from typing import Any

from lista.workflows.run_folder import CLASSIFIER, ENCODER


def report(metrics: dict[str, Any], folder: Path) -> str:
    if folder.is_relative_to(Path.cwd()):
        folder = Path(os.path.relpath(folder))
    lines = [""]
    if "arch" in metrics:
        rows = "held-out" if metrics["held_out_rows"] else "training"
        lines += [
            f"{metrics['n_atoms']:,} atoms, alpha {metrics['alpha']:.3g}, depth {metrics['depth']}, on {rows} rows",
            f"{'':<16}{'code error':>12}{'rows/s':>14}",
        ]
        for name, key in (
            (f"learned {metrics['arch']}", "learned"),
            ("ISTA", "ista"),
            ("FISTA", "fista"),
            ("teacher", "teacher"),
        ):
            speed = (
                f"{metrics[speed_key]:,.0f}"
                if (speed_key := f"rows_per_second_{key}") in metrics
                else ""
            )
            lines.append(
                f"{name:<16}{metrics.get(f'code_error_{key}', 0):>12.4g}{speed:>14}".rstrip()
            )
        lines.append("")
    if "accuracy_exact" in metrics:
        lines.append(f"{'SRC':<16}{'accuracy':>12}{'queries/s':>14}")
        for name in "exact", "learned":
            accuracy, speed = metrics[f"accuracy_{name}"], metrics[f"queries_per_second_{name}"]
            lines.append(f"{name:<16}{accuracy:>12.2%}{speed:>14,.0f}")
        lines += [
            f"Fitted on {metrics['gallery_samples']:,} samples, tested on {metrics['held_out_rows']:,}.",
            "",
        ]
    lines.append(f"TensorBoard:  tensorboard --logdir {shlex.quote(str(folder))}")
    for name, file in ("encoder", ENCODER), ("classifier", CLASSIFIER):
        if (folder / file).exists():
            lines.append(f"In Python:    {name} = lista.load_{name}({str(folder / file)!r})")
    return "\n".join(lines)
