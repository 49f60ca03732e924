"""How an encoder is trained: label the signals, choose a starting point, and run the loop."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import Rows
from lista._core.devices import CPU
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import row_norms, row_scales
from lista._core.sampling import draw_indices, take
from lista.encoders import ARCHITECTURES, Encoder
from lista.encoders.alpha_range import AlphaRange
from lista.problem.problem import Problem
from lista.problem.zero_codes import require_some_codes
from lista.training.examples import Examples, Loss, Stream, code_loss, objective_loss
from lista.training.loop import TINY, Entry, Schedule, fit, mean_loss, training_context
from lista.training.outliers import tamed, usual_limit
from lista.training.own_loss import own_loss
from lista.training.stages import Stages

TARGETS = ("teacher", "objective")
DEFAULT_ARCH, DEFAULT_DEPTH, BATCH_SIZE = "admm", 7, 256
MIN_STEPS, MAX_STEPS, MAX_EPOCHS = 200, 5000, 100
RECOVERY_ARCH = "adaptive"
ALPHA_SHARE = 0.05  # of a typical signal's norm
RECOVERED = 3e-8  # of the true codes' energy: -75 dB
TUNING_STEPS = 100  # for a few numbers
WORK = 1.5e12  # multiply-adds over all rows and steps: under a minute on two cores
DEFAULT_ARCH_SHARE = 0.5  # of the others' steps, at the depths that its rates are tuned for


def typical_alpha(signals: Rows, atoms: Tensor | None = None) -> float:
    """Where the user names none. The atoms are by default of unit norm."""
    sample = take(signals, draw_indices(len(signals), 1024, 0, 0), torch.float64, CPU)
    alpha = ALPHA_SHARE * float(row_norms(tamed(sample)).mean()) or 1.0
    return alpha if atoms is None else alpha * (float(row_norms(atoms).mean()) or 1)


class Changes(NamedTuple):
    """How a training departs from the usual one. `lista.train_encoder` describes most."""

    init: Encoder | None = None  # trained in place
    loss: Callable[..., Tensor] | None = None
    lr_factor: float = 1.0
    callback: Callable[[Encoder, Entry], bool] | None = None
    alphas: AlphaRange | None = None
    learn_dictionary: bool | None = None
    true_codes: bool = False


class _Start:
    """The sizes of the data, from a sample of it, and the loss in those units."""

    def __init__(
        self, problem: Problem, training: Examples | Stream, seed: int, changes: Changes
    ) -> None:
        sample = training.sample if isinstance(training, Stream) else training
        signals, self.targets, _ = sample.batch(
            draw_indices(len(sample.rows), 512, seed, 0), problem.device
        )
        self.problem, self.changes = problem, changes
        are_codes = self.targets is not None and self.targets.shape[1:] == (problem.atoms.n_atoms,)
        self.true_codes = self.targets if changes.true_codes and are_codes else None
        self.signals, self.limit = tamed(signals.double()), usual_limit(signals)
        self.atom_scale = float(problem.atoms.norms.median())
        scale = float(row_norms(self.signals).mean()) or problem.penalty.alpha / self.atom_scale
        self.scale = float(row_scales(self.signals.new_tensor([scale])))

    @functools.cached_property
    def _target_limit(self) -> float:
        assert self.targets is not None
        return usual_limit(self.targets)

    def floor(self, encoder: Encoder, loss: Loss) -> float:
        """For `Schedule`. Support selection fails on a few hard rows, so they must lead."""
        codes = self.true_codes
        if codes is None or self.changes.loss is not None or not encoder.options.get("support"):
            return TINY
        return RECOVERED * float(loss(self.signals, 0 * codes, codes).mean()) + TINY

    def loss_for(self, encoder: Encoder) -> Loss:
        if self.changes.loss is not None:
            return own_loss(self.changes.loss, encoder)
        if self.targets is not None:
            return code_loss(self.scale / self.atom_scale, self.limit, self._target_limit)
        atoms = None if encoder.learned_atoms is None else lambda: encoder.dictionary
        return objective_loss(self.problem, self.scale, self.limit, atoms)


class Recipe:
    """What to train and for how long, checked before any long work."""

    def __init__(
        self,
        arch: str,
        depth: int,
        target: str = "teacher",
        steps: int | None = None,
        batch_size: int = BATCH_SIZE,
        seed: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.architecture = ARCHITECTURES[checks.choice(arch, "arch", ARCHITECTURES)]
        self.depth, self.options = depth, options or {}
        self.target, self.seed = (
            checks.choice(target, "target", TARGETS),
            checks.count(seed, "seed", 0),
        )
        self.steps = None if steps is None else checks.count(steps, "steps", 0)
        self.batch_size = checks.count(batch_size, "batch_size")
        try:
            self.architecture(np.eye(2), 1.0, depth, **self.options).record()
        except InputError:
            raise
        except Exception:  # a user's own architecture need not suit so small a dictionary
            pass

    def examples(self, problem: Problem, signals: Rows, stages: Stages) -> Examples:
        useful = problem.largest_useful_alpha
        require_some_codes(problem.penalty.alpha, useful, signals, problem.device)
        if self.target == "teacher":
            return stages.label(problem, signals)
        return Examples(signals, None, np.arange(len(signals)))

    def tied(self) -> "Recipe":
        """For the architecture's tied form, if it has one."""
        if self.architecture.tied is None:
            return self
        recipe = copy.copy(self)
        recipe.architecture, recipe.options = self.architecture.tied
        return recipe

    def candidates(
        self, problem: Problem, signals: Tensor, true_codes: Tensor | None = None
    ) -> list[dict[str, Any]]:
        """The architecture's, less any option that a subclass has dropped."""
        known, found = (
            self.architecture.default_options(),
            self.architecture.candidates(problem, signals),
        )
        if true_codes is not None and "rho" not in self.options:
            found = self.architecture.recovery_candidates(problem, signals, true_codes) + found
        return [{name: value for name, value in one.items() if name in known} for one in found]

    def build(
        self,
        problem: Problem,
        candidate: dict[str, Any],
        signal_scale: float,
        alphas: AlphaRange | None = None,
    ) -> Encoder:
        """An untrained encoder, on the problem's device."""
        options = candidate | self.options
        encoder = self.architecture(
            problem, alphas, self.depth, signal_scale=signal_scale, **options
        )
        return encoder.to(problem.device)

    def parent(self, problem: Problem, signals: Tensor, signal_scale: float) -> Encoder:
        """Untrained, for an architecture with one candidate."""
        (candidate,) = self.candidates(problem, signals)
        return self.build(problem, candidate, signal_scale)

    def require_room(self, encoder: Encoder, n_rows: float) -> None:
        """For the weights, their gradients, moments and copies, and a batch's values."""
        weights, rows = list(encoder.parameters()), int(min(self.batch_size, n_rows))
        size = 28 * sum(weight.numel() for weight in weights) + 12 * rows * encoder.cost()[1]
        job = f"training {encoder.arch} of depth {self.depth} on batches of {rows:,}"
        require_room(size, job, "lower batch_size, depth or the number of atoms", weights[0].device)

    def train(self, problem: Problem, examples: Examples, stages: Stages) -> Encoder:
        return self.train_on(problem, *examples.split(self.seed), stages, Changes())

    def train_on(
        self,
        problem: Problem,
        training: Examples | Stream,
        validation: Examples,
        stages: Stages,
        changes: Changes,
    ) -> Encoder:
        with training_context(problem.device):
            start = _Start(problem, training, self.seed, changes)
            if (encoder := changes.init) is None:
                encoder = self._best_start(start, training, validation, stages)
            encoder.prepare_to_learn(changes.alphas, bool(changes.learn_dictionary))
            self.require_room(encoder, training.n_rows)
            if (steps := self.steps) is None:
                steps = self._default_steps(encoder, training) * (1 + encoder.alpha_range.varies)
            hooks = stages.hooks("encoder", "training")
            if changes.callback is not None:
                callback = functools.partial(changes.callback, encoder)
                hooks = dataclasses.replace(hooks, callback=callback)
            loss, sample = start.loss_for(encoder), validation._replace(rows=validation.rows[:64])
            floor = start.floor(encoder, loss)
            schedule = Schedule(steps, self.batch_size, self.seed, changes.lr_factor, floor)
            if changes.loss is not None and mean_loss(encoder, sample, loss) == math.inf:
                raise InputError("loss is not finite before any training")
            fit(encoder, training, validation, loss, schedule, hooks)
        return encoder

    def _best_start(
        self, start: "_Start", training: Examples | Stream, validation: Examples, stages: Stages
    ) -> Encoder:
        """Among the architecture's candidates and its tuned tied form."""
        sample, problem = validation._replace(rows=validation.rows[:512]), start.problem
        hooks, changes = stages.within("start").hooks("encoder", "tuning"), start.changes

        def error(encoder: Encoder) -> float:
            return hooks.ranks.agree(mean_loss(encoder, sample, start.loss_for(encoder)))

        def best(recipe: Recipe) -> Encoder:
            found = hooks.ranks.agree(recipe.candidates(problem, start.signals, start.true_codes))
            return min(
                (recipe.build(problem, c, start.scale, changes.alphas) for c in found), key=error
            )

        plain = best(self)
        if self.architecture.tied is None:
            return plain
        self.require_room(plain, training.n_rows)
        tied, steps = best(self.tied()), TUNING_STEPS if self.steps is None else self.steps // 4
        schedule = Schedule(min(steps, TUNING_STEPS), self.batch_size, self.seed, changes.lr_factor)
        fit(tied, training, sample, start.loss_for(tied), schedule, hooks)
        (tuned := copy.deepcopy(plain)).adopt(tied)
        return min(plain, tuned, key=error)

    def _default_steps(self, encoder: Encoder, training: Examples | Stream) -> int:
        products, entries = encoder.cost()  # torch's element-wise steps are slow
        affordable = WORK / ((products + 100 * entries) * self.batch_size)
        epochs = MAX_EPOCHS * training.n_rows / self.batch_size
        tuned = encoder.arch == DEFAULT_ARCH and encoder.depth <= DEFAULT_DEPTH
        share = DEFAULT_ARCH_SHARE if tuned else 1
        return int(max(MIN_STEPS, share * min(affordable, epochs, MAX_STEPS)))
