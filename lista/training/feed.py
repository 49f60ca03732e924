"""From a user's rows to the loop's minibatches: hold some out, choose alphas, label them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from lista._core import checks
from lista._core.chunks import chunks
from lista._core.conversion import float_type, to_tensor
from lista._core.devices import device_of
from lista._core.sampling import draw_indices
from lista.encoders.alpha_range import AlphaRange
from lista.encoders.preprocessing import Preprocessing
from lista.problem.problem import Problem
from lista.solvers.methods import DEFAULT_TOL
from lista.training.batches import Batches, Part
from lista.training.examples import Examples, Minibatch, Stream, certified_examples, kept_on
from lista.training.splits import row_hashes
from lista.training.stages import label_limit, teacher_codes

LEVELS = 9  # of alpha in a range. A minibatch has one of them, so that it needs one network
MIN_LEVEL_ROWS = 8192
POOL_ROWS = 4096  # of a stream, which the teacher codes in one call


def prepared(part: Part, preprocessing: Preprocessing, name: str) -> Part:
    """Checked, and as the network sees it."""
    signals, targets = part
    checks.require_features(signals, preprocessing.n_inputs, name)
    checks.require_finite(signals, name)
    if targets is not None:
        checks.require_finite(
            targets if targets.ndim == 2 else to_tensor(targets).reshape(len(targets), -1), "codes"
        )
    if preprocessing.is_identity:
        return part
    dtype = torch.promote_types(float_type(signals), torch.float32)
    preprocessing.to(device_of(signals))
    pieces = (to_tensor(signals[rows], dtype) for rows in chunks(*signals.shape))
    return Part(torch.cat([preprocessing(piece) for piece in pieces]), targets)


def unlabelled(part: Part) -> Examples:
    return Examples(*part, np.arange(len(part.signals)))


@dataclass
class Feed:
    """`teaches` says whether rows that come without targets get the teacher's."""

    problem: Problem
    alphas: AlphaRange
    teaches: bool
    batch_size: int
    seed: int
    progress: bool = False

    def _labelled(self, examples: Examples, rows: np.ndarray, levels: np.ndarray) -> Examples:
        """These rows, each at its level of alpha."""
        signals, problem, alphas = examples.signals[rows], self.problem, self._alphas[levels]
        targets = None if examples.codes is None else examples.codes[rows]
        found = Examples(signals, targets, np.arange(len(rows)))
        if self.alphas.varies:
            factors = torch.from_numpy(alphas / self.alphas.middle)[:, None]
            problem = problem.with_penalty(row_factors=factors.to(problem.device))
        if self.teaches and targets is None:
            codes, gaps = teacher_codes(problem, signals, self.progress)
            found = certified_examples(signals, codes, gaps, DEFAULT_TOL)
        return found._replace(conditions=(alphas,) if self.alphas.varies else ())

    @property
    def _alphas(self) -> np.ndarray:
        return self.alphas.spread(LEVELS if self.alphas.varies else 1)

    def _at_levels(self, examples: Examples, count: int) -> Examples:
        """Up to `count` random rows at each level."""
        rows, n_levels = examples.rows, len(self._alphas)
        count = min(count, label_limit(self.problem) // n_levels)
        drawn = [rows[draw_indices(len(rows), count, self.seed, at)] for at in range(n_levels)]
        levels = np.tile(np.arange(n_levels), len(drawn[0]))  # so that any first rows have them all
        return self._labelled(examples, np.stack(drawn, 1).ravel(), levels)

    def validation(self, examples: Examples) -> Examples:
        count = max(256, len(examples.rows) // LEVELS) if self.alphas.varies else len(examples.rows)
        return self._at_levels(examples, count)

    def _minibatch(self, examples: Examples, rows: np.ndarray) -> Minibatch:
        batch = examples._replace(rows=rows).batch(slice(None), self.problem.device)
        return batch._replace(conditions=tuple(alphas[:1] for alphas in batch.conditions))

    def over_range(self, training: Examples) -> Stream:
        """Random minibatches of fixed rows, for a range of alpha."""
        labelled = self._at_levels(training, max(MIN_LEVEL_ROWS, len(training.rows) // 3))
        alphas = np.asarray(labelled.conditions[0])[labelled.rows]
        groups = [labelled.rows[alphas == alpha] for alpha in np.unique(alphas)]
        (labelled,) = kept_on(self.problem.device, labelled)

        def draw(step: int) -> Minibatch:
            rows = groups[_level(step) % len(groups)]
            places = draw_indices(len(rows), self.batch_size, self.seed, step)
            return self._minibatch(labelled, rows[places])

        return Stream(draw, labelled, len(training.rows))

    def stream(
        self, head: Examples, batches: Batches, preprocessing: Preprocessing, held: Examples | None
    ) -> Stream:
        """The rows of `head`, and then of the batches, in order; but no copy of a `held` row."""
        n_rows, size = math.inf if batches.first_round else len(head.rows), self.batch_size
        barred = None if held is None else row_hashes(held.signals[held.rows])
        sample = self._at_levels(head, 512 // len(self._alphas))

        def pools() -> Iterator[Examples]:
            yield head
            while True:
                part = batches.take(max(1, POOL_ROWS // size) * size)
                pool = unlabelled(prepared(part, preprocessing, "x, in the batches last read,"))
                if barred is not None:
                    fresh = pool.rows[~np.isin(row_hashes(pool.signals), barred)]
                    pool = pool._replace(rows=fresh if len(fresh) else pool.rows)
                yield pool

        def minibatches() -> Iterator[Minibatch]:
            steps, self.progress = itertools.count(1), False
            for pool in pools():
                # The last is filled up from the first, since a CUDA graph takes only one shape.
                count = -(-len(pool.rows) // size)
                levels = np.array([_level(next(steps)) % len(self._alphas) for _ in range(count)])
                rows = np.resize(pool.rows, count * size)
                labelled = self._labelled(pool, rows, levels.repeat(size))
                ends = labelled.rows.searchsorted(np.arange(size, len(rows), size))
                for part in filter(len, np.split(labelled.rows, ends)):
                    yield self._minibatch(labelled, part)

        remaining = minibatches()
        return Stream(lambda step: next(remaining), sample, n_rows)


def _level(step: int) -> int:
    """Each in turn, with high and low ones mixed."""
    return step * 4 % LEVELS
