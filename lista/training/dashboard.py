"""What training writes for TensorBoard."""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from lista._core.errors import InputError
from lista._core.images import as_images
from lista.encoders import Encoder
from lista.encoders.trainable import Trainable
from lista.training.evaluation import EVALUATION_ROWS, Evaluation, code_error, described, evaluate
from lista.training.examples import Examples, Loss, Minibatch
from lista.training.loop import Monitor

SAMPLE_ROWS, MAX_ATOMS, RECONSTRUCTIONS, MAX_CURVES = 512, 400, 12, 36


# From a model, a minibatch and the model's output for it, to the curves to show beside the loss.
Measures = Callable[[Trainable, Minibatch, Tensor], dict[str, Tensor]]


def code_measures(model: Trainable, batch: Minibatch, codes: Tensor) -> dict[str, Tensor]:
    found = {"nonzero_share": (codes != 0).double().mean()}
    if isinstance(model, Encoder):
        problem = model.problem_at(batch.signals, *batch.conditions)
        found["objective"] = problem.objective(batch.signals, codes).mean()
    if batch.targets is not None and batch.targets.shape == codes.shape:
        found["code_error"] = code_error(codes, batch.targets)
    return found


class Dashboard:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @functools.cached_property
    def writer(self) -> SummaryWriter:
        try:
            return SummaryWriter(str(self.folder), flush_secs=5)
        except OSError as error:
            raise InputError(f"TensorBoard's pages cannot go in {self.folder}: {error}") from None

    def close(self) -> None:
        if "writer" in vars(self):
            self.writer.close()

    def monitor(self, prefix: str = "", measures: Measures = code_measures) -> Monitor:
        """With a `prefix`, as for a tuned start or a block, it shows only the loss."""

        @torch.no_grad()
        def log(
            step: int, model: Trainable, training: Examples, validation: Examples, loss: Loss
        ) -> None:
            parts = {"training": training} | (
                {} if validation is training else {"validation": validation}
            )
            count = SAMPLE_ROWS if model.arch != "robust" else 32
            for part, examples in parts.items():
                sample = slice(None, None, -(-len(examples.rows) // count))
                batch = examples.batch(sample, next(model.parameters()).device)
                output, losses = batch.judge(model, loss)
                found = {"loss": losses.mean()} | ({} if prefix else measures(model, batch, output))
                for name, value in found.items():
                    self.writer.add_scalar(f"{name}/{prefix}{part}", float(value), step)

        return log

    def dictionary(self, step: int, objective: float) -> None:
        self.writer.add_scalar("objective/dictionary", objective, step)

    def figure(self, tag: str, figure: Figure) -> None:
        figure.savefig(file := io.BytesIO(), format="png")
        self.writer.add_image(tag, np.array(Image.open(file).convert("RGB")), dataformats="HWC")

    def encoder(self, encoder: Encoder, evaluation: Evaluation) -> None:
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        for name, errors in evaluation.errors.items():
            axes.semilogy(evaluation.depths, np.maximum(errors, 1e-30), "o-", label=name)
            for depth, error in zip(evaluation.depths, errors, strict=True):
                self.writer.add_scalar(f"error_by_layer/{name}", error, depth)
        axes.set(xlabel="layer", ylabel="code error", title="Held-out code error by layer")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
        self.figure("encoder/error_by_layer", figure)
        atoms = encoder.dictionary.detach().cpu().float()
        pictures = functools.partial(_pictures, encoder)
        self.figure("encoder/atoms", pictures(atoms[:: -(-len(atoms) // MAX_ATOMS)], None, "Atoms"))
        every = slice(None, None, -(-len(evaluation.signals) // RECONSTRUCTIONS))
        rebuilt = [
            codes[every].cpu().float() @ atoms for codes in (evaluation.optimal, evaluation.codes)
        ]
        rows = torch.cat([evaluation.signals[every].cpu().float(), *rebuilt])
        title = "Signals (top), rebuilt from exact codes (middle) and from learned ones (bottom)"
        self.figure("encoder/reconstructions", pictures(rows, len(rebuilt[0]), title))

    def review(
        self, encoder: Encoder, held_out: Examples, true_codes: bool, settings: dict[str, Any]
    ) -> None:
        """The pages that end a training from Python."""
        signals, targets, _ = held_out.batch(
            slice(EVALUATION_ROWS), next(encoder.parameters()).device
        )
        true_codes &= targets is not None and targets.shape[1:] == (len(encoder.dictionary),)
        evaluation = evaluate(encoder, signals, targets if true_codes else None)
        self.encoder(encoder, evaluation)
        self.results(described(encoder) | settings, evaluation.metrics)

    def results(self, settings: dict[str, Any], metrics: dict[str, Any]) -> None:
        flat: dict[str, Any] = {}
        for name, value in settings.items():
            flat |= (
                {f"{name}.{k}": v for k, v in value.items()}
                if isinstance(value, dict)
                else {name: value}
            )
        shown = {
            k: v for k, v in flat.items() if isinstance(v, int | float | str) and k != "resume"
        }
        numbers = {f"result/{k}": v for k, v in metrics.items() if isinstance(v, float)}
        self.writer.add_hparams(shown, numbers, run_name=".")


def _pictures(encoder: Encoder, rows: Tensor, columns: int | None, title: str) -> Figure:
    """A grid of images where the rows are pixels, and of curves otherwise."""
    layout = encoder.preprocessing.layout
    size = layout.get("image_size") or ("patch_size" in layout and [layout["patch_size"]] * 2)
    if size and (contrast := encoder.preprocessing.contrast):  # it may have shrunk the images
        size = contrast.size[:: -1 if layout.get("column_major") else 1]
    rows = encoder.preprocessing.undo(rows) if size else rows
    rows = rows if size or columns else rows[:MAX_CURVES]
    columns = columns or int(np.ceil(len(rows) ** 0.5))
    lines = -(-len(rows) // columns)
    figure = Figure(figsize=(9, 0.6 + min(9, 9 * lines / columns)), layout="constrained")
    figure.suptitle(title, fontsize=10)
    if not size:
        for axes, row in zip(
            figure.subplots(lines, columns, squeeze=False).flat, rows, strict=False
        ):
            axes.plot(row, linewidth=0.8)
        for axes in figure.axes:
            axes.set_axis_off()
        return figure
    grid = np.ones((lines, size[0] + 1, columns, size[1] + 1))
    for number, image in enumerate(as_images(rows.numpy(), size, layout)):
        shades = (image - image.min()) / (np.ptp(image) or 1)
        grid[number // columns, :-1, number % columns, :-1] = shades
    axes = figure.subplots()
    axes.imshow(grid.reshape(lines * (size[0] + 1), -1), cmap="gray", vmin=0, vmax=1)
    axes.set_axis_off()
    return figure
