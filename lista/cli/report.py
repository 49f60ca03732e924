"""The lines that end a run."""

import shlex
from pathlib import Path
from typing import Any

from lista.cli.run_folder import CLASSIFIER, DENOISER, ENCODER

FAR = 0.5  # a relative code error from which the report says so
CODE_COLUMNS = {
    "code_error": ("code error", ".4g"),
    "relative_code_error": ("relative", ".3f"),
    "nonzero_share": ("non-zero", ".1%"),
    "rows_per_second": ("rows/s", ",.0f"),
}
CLASS_COLUMNS = {"accuracy": ("accuracy", ".2%"), "queries_per_second": ("queries/s", ",.0f")}


def _table(
    metrics: dict[str, Any], rows: dict[str, str], columns: dict[str, tuple[str, str]]
) -> list[str]:
    """The cell for a row and a column is the metric `column_row`; a row with none is left out."""
    lines = [" " * 24 + "".join(f"{title:>12}" for title, _ in columns.values())]
    for row, name in rows.items():
        values = ((metrics.get(f"{key}_{row}"), form) for key, (_, form) in columns.items())
        cells = ["" if value is None else format(value, form) for value, form in values]
        if any(cells):
            lines.append(f"{name:<24}" + "".join(f"{cell:>12}" for cell in cells))
    return lines


def _encoder_table(metrics: dict[str, Any]) -> list[str]:
    rows = "held-out" if metrics["held_out_rows"] else "training"
    title = "{n_atoms:,} atoms, alpha {alpha:.3g}, depth {depth}".format(**metrics)
    names = {"learned": f"learned {metrics['arch']}", "ista": "ISTA", "fista": "FISTA"}
    names["teacher"] = "teacher (exact)"
    if "nmse_db_learned" in metrics:
        columns = {"nmse_db": ("NMSE, dB", ".1f")} | CODE_COLUMNS
        del columns["relative_code_error"]
        note = "Errors are against the true codes. The last three solve the lasso at that alpha."
        return [f"{title}, on {rows} rows", *_table(metrics, names, columns), note, ""]
    lines = _table(metrics, names, CODE_COLUMNS)
    if not metrics.get("relative_code_error_learned", 0) < FAR:
        lines.append(
            "The learned codes are far from the teacher's: all zeros would have a relative error "
            "of 1.\nTry another encoder=, a larger encoder.depth or a larger alpha."
        )
    return [f"{title}, on {rows} rows", *lines, ""]


def _classifier_table(metrics: dict[str, Any]) -> list[str]:
    title = "SRC fitted on {gallery_samples:,} samples, on {held_out_rows:,} held-out rows"
    names = {"exact": "exact", "learned": "learned", "network": "its network alone"}
    lines = _table(metrics, names, CLASS_COLUMNS)
    if metrics.get("contrast"):
        lines.append("The images' contrast is normalised.")
    if "accuracy_network" in metrics:
        lines.append(who_answered(metrics["teacher_share"]))
    elif "teacher_share" in metrics:
        lines.append("With so many samples a network is no quicker, so the teacher answers.")
    if "accuracy_unreduced" in metrics:
        lines.append(
            "With {compared_samples:,} samples as atoms, exact SRC scores {accuracy_unreduced:.2%} "
            "in place of {accuracy_reduced:.2%} (on {compared_rows:,} rows).".format(**metrics)
        )
    return [title.format(**metrics), *lines, ""]


def _rejection(metrics: dict[str, Any]) -> list[str]:
    if (rate := metrics["false_reject_rate"]) is None:
        return ["Rejection is off: every query with a code is accepted.", ""]
    enrolled, strangers = "not measured, since no row is held out", "not measured with two classes"
    if "rejected_share" in metrics:
        enrolled = f"{metrics['rejected_share']:.1%} ({rate:.1%} asked for)"
    if "strangers_accepted_share" in metrics:
        strangers = f"{metrics['strangers_accepted_share']:.1%} (exact SRC on half the classes)"
    return [
        f"Enrolled queries rejected:  {enrolled}",
        f"Strangers accepted:         {strangers}",
        "",
    ]


def _denoiser_lines(metrics: dict[str, Any]) -> list[str]:
    pictures = "held-out" if metrics["held_out"] else "training"
    scores = "from {psnr_noisy:.2f} dB to {psnr_denoised:.2f} dB".format(**metrics)
    return [f"Denoiser: {metrics['denoiser']}", f"PSNR on {pictures} pictures: {scores}", ""]


def who_answered(teacher_share: float) -> str:
    return (
        f"The network answered {1 - teacher_share:.1%} of the queries, "
        f"and left {teacher_share:.1%} to the teacher."
    )


def report(metrics: dict[str, Any], folder: Path) -> str:
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    lines = [""]
    lines += _encoder_table(metrics) if "arch" in metrics else []
    lines += _classifier_table(metrics) if "accuracy_exact" in metrics else []
    lines += _rejection(metrics) if "false_reject_rate" in metrics else []
    lines += _denoiser_lines(metrics) if "denoiser" in metrics else []
    lines.append(f"TensorBoard:  tensorboard --logdir {shlex.quote(str(folder))}")
    for name, file in ("encoder", ENCODER), ("classifier", CLASSIFIER), ("denoiser", DENOISER):
        if (folder / file).exists():
            lines.append(f"In Python:    {name} = lista.load_{name}({str(folder / file)!r})")
    if metrics.get("encoder_holds_samples"):
        lines.append("Both files hold training samples: the encoder's atoms are made from them.")
    elif (folder / CLASSIFIER).exists():
        lines.append("The classifier's file holds the training samples.")
    return "\n".join(lines)
