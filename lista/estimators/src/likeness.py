"""How much a query looks like the samples of a class, whatever the features and the coder.

A code can favour one class for any input at all: with two people enrolled, a blank image is mostly
one of them. Likeness is what tells such input from a query.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft
from torch import Tensor

from lista._core.chunks import chunks
from lista._core.devices import CPU, ignores_default_device
from lista.encoders.contrast import Contrast
from lista.encoders.preprocessing import Preprocessing
from lista.estimators.src.representation import has_detail, in_cache
from lista.estimators.src.verdicts import as_floats

CLASS_SAMPLES, CHANCE_SAMPLES = 256, 1024  # compared with, at most
NOISE_ROWS, NOISE_ENTRIES = 192, 2**21


class Likeness:
    """The largest correlation with a sample: of images' detail, and otherwise of the rows."""

    @ignores_default_device
    def __init__(
        self, samples: np.ndarray, classes: np.ndarray, shape: Sequence[int] | None
    ) -> None:
        self.samples, self.classes, self.shape = samples, classes, shape
        contrast = Contrast.for_images(shape) if shape and has_detail(shape) else None
        self.steps = Preprocessing(samples.shape[1], center=True, norm="unit", contrast=contrast)
        self.known: dict[int, tuple[np.ndarray, Tensor]] = {}  # a class's samples and patterns

    def __reduce__(self) -> tuple[Any, ...]:
        return Likeness, (self.samples, self.classes, self.shape)

    def _patterns(self, rows: np.ndarray) -> Tensor:
        return in_cache(self.steps, as_floats(rows, CPU))

    def _members(self, number: int) -> tuple[np.ndarray, Tensor]:
        if number not in self.known:
            members = _thinned(np.flatnonzero(self.classes == number), CLASS_SAMPLES)
            self.known[number] = members, self._patterns(self.samples[members])
        return self.known[number]

    @ignores_default_device
    def __call__(
        self, rows: np.ndarray, classes: np.ndarray, hidden: np.ndarray | None = None
    ) -> np.ndarray:
        """From 0 to 1, for each row and the class that goes with it, less the `hidden` samples."""
        found = np.empty(len(rows), np.float32)
        for part in chunks(len(rows), rows.shape[1], least=4096):
            patterns, order = self._patterns(rows[part]), classes[part].argsort(stable=True)
            numbers, starts = np.unique(classes[part][order], return_index=True)
            for number, places in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
                members, known = self._members(number)
                alike = (patterns[places] @ known.T).abs_().numpy()
                alike = alike if hidden is None else alike * ~hidden[members]
                found[part][places] = alike.max(1)
        return found

    @ignores_default_device
    def chance(self, seed: int) -> float:
        """The highest that noise gets, from white to as smooth as a landscape, for any class."""
        contrast, generator = self.steps.contrast, np.random.default_rng(seed)
        grid = [self.samples.shape[1]] if contrast is None else contrast.shape
        count = max(24, min(NOISE_ROWS, NOISE_ENTRIES // math.prod(grid)))
        frequencies = np.meshgrid(*map(fft.fftfreq, grid), indexing="ij")
        radii = np.sqrt(sum(part**2 for part in frequencies)).clip(1 / max(grid)).astype(np.float32)
        spectra = np.stack([radii**-slope for slope in (0, 1, 2, 2)])[np.arange(count) % 4]
        spectra *= generator.standard_normal(spectra.shape, np.float32)
        waves = fft.fftn(spectra, axes=range(1, spectra.ndim)).reshape(count, -1)
        noise = waves.real + waves.imag
        noise /= 2 * noise.std(1, keepdims=True) + 1e-9
        noise = noise if contrast is None else np.exp(noise - noise.mean(1, keepdims=True))
        samples = self._patterns(_thinned(self.samples, CHANCE_SAMPLES))
        return float((self._patterns(noise) @ samples.T).abs().max())


def _thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: -(-len(rows) // most)]
