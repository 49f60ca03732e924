"""`lista.train_encoder`: label the signals, choose a starting point, and train."""

from typing import Any

import numpy as np

from lista import checks
from lista.atoms import row_norms, row_scales
from lista.checks import ArrayLike, Device, Rows
from lista.encoders import ARCHITECTURES, Encoder
from lista.errors import InputError
from lista.problem import Problem
from lista.training.examples import Examples, Loss, code_loss, objective_loss
from lista.training.loop import Hooks, Schedule, fit, mean_loss, training_context
from lista.training.stages import Stages

TARGETS = ("teacher", "objective")
DEFAULT_ARCH, DEFAULT_DEPTH, BATCH_SIZE = "admm", 7, 256
MIN_STEPS, MAX_STEPS, MAX_EPOCHS = 200, 5000, 100
WORK = 1.5e12  # in `Program.training_work` over all rows and steps: about a minute on two cores


def train_encoder(
    x: ArrayLike,
    dictionary: ArrayLike,
    alpha: float,
    *,
    arch: str | None = None,
    depth: int = DEFAULT_DEPTH,
    seed: int = 0,
    target: str = "teacher",
    codes: ArrayLike | None = None,
    steps: int | None = None,
    batch_size: int = BATCH_SIZE,
    positive: bool = False,
    weights: ArrayLike | None = None,
    l2: float = 0.0,
    device: Device = None,
    progress: bool = False,
    **options: Any,
) -> Encoder:
    """An encoder in eval mode, on the device of `x`, with the weights that validated best.

    Args:
        x: Signals, (n_samples, n_features).
        dictionary, alpha, positive, weights, l2: The lasso, as for `lista.solve`.
        arch: A key of `lista.encoders.ARCHITECTURES`: by default "admm"; with `codes`, "adaptive".
        depth: The number of layers after the first shrinkage.
        target: "teacher" aims at the certified codes, "objective" at the objective alone.
        codes: Your own true codes, (n_samples, n_atoms), to aim at in place of the teacher's.
        steps: The number of minibatches; by default set from the sizes, not from a clock.
        device: Where to compute: by default where `x` is.
        options: Those of the architecture.
    """
    signals = checks.as_matrix(x, "x")
    home = checks.device_of(signals)
    lasso: dict[str, Any] = {"positive": positive, "weights": weights, "l2": l2}
    problem = Problem.create(dictionary, alpha, device=home if device is None else device, **lasso)
    arch = (DEFAULT_ARCH if codes is None else "adaptive") if arch is None else arch
    recipe = Recipe(arch, depth, target, steps, batch_size, seed, options)
    checks.require_features(signals, problem.atoms.n_features)
    checks.require_finite(signals, "x")
    if codes is not None:
        if target != "teacher":
            raise InputError('codes= and target="objective" name two different aims; pass one')
        codes = checks.as_signals(codes, "codes")
        if tuple(codes.shape) != (shape := (len(signals), problem.atoms.n_atoms)):
            raise InputError(f"codes must have the shape {shape}, not {tuple(codes.shape)}")
        examples = Examples(signals, codes, np.arange(len(signals)))
    else:
        examples = recipe.examples(problem, signals, Stages(progress))
    return recipe.train(problem, examples, Hooks(progress)).to(home)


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
        self.architecture(np.eye(2), 1.0, depth, **self.options).record()

    def examples(self, problem: Problem, signals: Rows, stages: Stages) -> Examples:
        problem.require_some_codes(signals)
        if self.target == "teacher":
            return stages.label(problem, signals)
        return Examples(signals, None, np.arange(len(signals)))

    def train(self, problem: Problem, examples: Examples, hooks: Hooks) -> Encoder:
        with training_context(problem.atoms.device):
            training, validation = examples.split(self.seed)
            encoder, loss = self._start(problem, validation, hooks)
            steps = self._default_steps(encoder, training) if self.steps is None else self.steps
            schedule = Schedule(steps, self.batch_size, self.seed)
            fit(encoder, training, validation, loss, schedule, hooks)
        return encoder

    def _start(self, problem: Problem, validation: Examples, hooks: Hooks) -> tuple[Encoder, Loss]:
        """The best untrained encoder among the architecture's candidates, and the loss."""
        sample, device = validation._replace(rows=validation.rows[:512]), problem.atoms.device
        signals = sample.batch(slice(None), device)[0].double()
        atom_scale = float(problem.atoms.norms.median())
        signal_scale = float(row_norms(signals).mean()) or problem.alpha / atom_scale
        signal_scale = float(row_scales(signals.new_tensor([signal_scale])))
        loss = code_loss(signal_scale / atom_scale)
        if self.target == "objective":
            loss = objective_loss(problem, signal_scale)

        def build(candidate: dict[str, Any]) -> Encoder:
            lasso: dict[str, Any] = {
                "positive": problem.positive,
                "weights": problem.weights,
                "l2": problem.atoms.l2,
            }
            arguments = lasso | candidate | self.options
            arguments["signal_scale"] = signal_scale
            return self.architecture(problem.dictionary, problem.alpha, self.depth, **arguments).to(
                device
            )

        candidates = self.architecture.candidates(problem, signals)
        if len(candidates) > 1:
            candidates = [min(candidates, key=lambda c: mean_loss(build(c), sample, loss))]
        return build(hooks.ranks.agree(candidates[0])), loss

    def _default_steps(self, encoder: Encoder, training: Examples) -> int:
        affordable = WORK / (encoder.record().training_work * self.batch_size)
        epochs = MAX_EPOCHS * len(training.rows) / self.batch_size
        return int(max(MIN_STEPS, min(affordable, epochs, MAX_STEPS)))
