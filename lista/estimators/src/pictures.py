"""The classifier's figures. Labels are drawn as plain text, never parsed as mathematics."""

from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from sklearn.metrics import auc, roc_curve

from lista._core.images import as_images
from lista.estimators.src.verdicts import examine, judge, scores_of

NEIGHBOURS, MAX_TICKS = 4, 40
WINNER, TRUTH, OTHERS = "tab:red", "tab:green", "tab:blue"

PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


def _show(axes: Any, row: np.ndarray, classifier: Any, title: str) -> None:
    if (size := classifier.layout_.get("image_size")) is None:
        axes.plot(row, linewidth=0.8)
    else:
        axes.imshow(as_images(row[None], size, classifier.layout_)[0], cmap="gray")
    axes.set(title=title, xticks=[], yticks=[])


def _name_ticks(axis: Any, places: np.ndarray, names: np.ndarray, rotation: int) -> None:
    every = -(-len(names) // MAX_TICKS)
    labels = [str(name)[:16] for name in names[::every]]
    axis.set_ticks(
        places[::every],
        labels,
        rotation=rotation * (max(map(len, labels)) > 2),
        fontsize=7,
        parse_math=False,
    )


def explanation(classifier: Any, rows: np.ndarray, label: Any) -> Figure:
    """Figure 3 of Wright et al., for the one query in `rows`, whose true `label` may be None."""
    recognizers, names = classifier.recognizers_, classifier.classes_
    gallery = recognizers[0].gallery
    ((*_, evidence),) = examine(recognizers, rows)
    winner, found = int(scores_of(evidence).argmax()), judge(recognizers, rows)
    accepted = classifier.calibration_.accepts(found, rows, classifier.likeness_)[0]
    verdict = f"{names[winner]}: SCI {found.sci[0]:.2f}, confidence {found.confidence[0]:.2f}, "
    verdict += "accepted." if accepted else "rejected."
    palette = np.full(len(names), OTHERS, object)
    if label is not None:
        palette[is_true := names.astype(str) == str(label)] = TRUTH
        note = "" if is_true[winner] else " (green)" if is_true.any() else " (not enrolled)"
        verdict += f" True label: {label}{note}."
    palette[winner] = WINNER
    codes = torch.stack([block.codes[0] for block in evidence]).mean(0).cpu().numpy()
    residuals = torch.stack([block.residuals[0] for block in evidence]).mean(0).cpu().numpy()
    pictures = [(rows[0], "query")]
    if classifier.robust:
        pictures += zip(
            (part[0] for part in classifier.restore(rows)), ("cleaned", "error"), strict=True
        )
    order, samples = classifier.sample_classes_.argsort(stable=True), classifier.samples_
    if len(order) == len(codes):
        closest = order[np.argsort(-np.abs(codes))[:NEIGHBOURS]]
    else:  # the atoms were learned, so no coefficient stands for one sample
        norms = np.linalg.norm(samples.astype(float), axis=1) + 1e-300
        closest = np.argsort(-(samples @ rows[0].astype(float)) / norms)[:NEIGHBOURS]
    pictures += [(samples[i], str(names[classifier.sample_classes_[i]])[:16]) for i in closest]

    with matplotlib.rc_context(PLAIN_TEXT):
        figure = Figure(figsize=(10, 7), layout="constrained")
        grid = figure.add_gridspec(2, 1, height_ratios=(1, 2.2))
        top, rest = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        for axes, (row, title) in zip(top.subplots(1, len(pictures)), pictures, strict=True):
            _show(axes, row, classifier, title)
        top.suptitle(f"{verdict} Closest samples on the right.")
        code_axes, residual_axes = rest.subplots(2, 1)
        used = np.flatnonzero(codes)
        code_axes.vlines(used, 0, codes[used], colors=list(palette[gallery.classes.numpy()[used]]))
        code_axes.set(ylabel="coefficient", xlim=(-0.5, len(codes) - 0.5))
        _name_ticks(code_axes.xaxis, (gallery.starts[:-1] + gallery.starts[1:]) / 2, names, 90)
        places = np.arange(len(names))
        residual_axes.bar(places, residuals, color=list(palette))
        residual_axes.set(ylabel="class residual", xlim=(-0.5, len(names) - 0.5))
        _name_ticks(residual_axes.xaxis, places, names, 90)
    return figure


def confusion(truth: np.ndarray, predicted: np.ndarray) -> Figure:
    names, numbers = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    cells = min(len(names), 200)  # neighbouring classes share a cell beyond this
    counts = np.histogramdd(numbers.reshape(2, -1).T, cells, [(0, len(names))] * 2)[0]
    with matplotlib.rc_context(PLAIN_TEXT):
        figure = Figure(figsize=(7, 6), layout="constrained")
        axes, extent = figure.subplots(), (-0.5, len(names) - 0.5, len(names) - 0.5, -0.5)
        image = axes.imshow(counts, cmap="Blues", norm=PowerNorm(0.4), extent=extent)
        figure.colorbar(image, label="queries")
        for row, column in np.argwhere(counts) if len(names) <= MAX_TICKS else ():
            colour = "white" if counts[row, column] > 0.3 * counts.max() else "black"
            text, size = f"{counts[row, column]:.0f}", min(9, 220 / len(names))
            axes.text(column, row, text, color=colour, size=size, ha="center", va="center")
        title = f"Confusion matrix: {(truth != predicted).sum():,} of {len(truth):,} wrong"
        axes.set(xlabel="predicted", ylabel="true", title=title)
        _name_ticks(axes.xaxis, np.arange(len(names)), names, 90)
        _name_ticks(axes.yaxis, np.arange(len(names)), names, 0)
    return figure


def rejection_roc(enrolled: np.ndarray, confidence: np.ndarray) -> Figure:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    strangers, known, _ = roc_curve(enrolled, confidence)
    axes.plot(strangers, known, label=f"exact SRC: area {auc(strangers, known):.3f}")
    axes.set(
        xlabel="strangers accepted", ylabel="enrolled accepted", title="Rejection by confidence"
    )
    axes.legend(loc="lower right")
    return figure
