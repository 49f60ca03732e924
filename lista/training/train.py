"""`lista.train_encoder`: label the signals, choose a starting point, and train."""

import copy
from typing import Any

import numpy as np
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, Rows
from lista._core.devices import Device, device_of, ignores_default_device
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import row_norms, row_scales
from lista._core.sampling import draw_indices
from lista.encoders import ARCHITECTURES, Encoder
from lista.problem.operator import Operator
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem, device_for
from lista.problem.zero_codes import require_some_codes
from lista.training.examples import Examples, Loss, code_loss, objective_loss
from lista.training.loop import Schedule, fit, mean_loss, training_context
from lista.training.outliers import tamed, usual_limit
from lista.training.stages import Stages

TARGETS = ("teacher", "objective")
DEFAULT_ARCH, DEFAULT_DEPTH, BATCH_SIZE = "admm", 7, 256
MIN_STEPS, MAX_STEPS, MAX_EPOCHS = 200, 5000, 100
TUNING_STEPS = 100  # for a few numbers
WORK = 1.5e12  # multiply-adds over all rows and steps: under a minute on two cores
DEFAULT_ARCH_SHARE = 0.5  # of the others' steps, since its rates are tuned more closely


@ignores_default_device
def train_encoder(
    x: ArrayLike,
    dictionary: ArrayLike | Operator,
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
    """Train a network to give the lasso's codes in a few layers.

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

    Returns:
        An encoder in eval mode, on the device of `x`, with the weights that validated best.

    >>> x = torch.randn(200, 4)
    >>> lista.train_encoder(x, torch.randn(6, 4), alpha=0.1, steps=10)(x).shape
    torch.Size([200, 6])
    """
    signals = checks.as_matrix(x, "x")
    home = device_of(signals)
    penalty = Penalty.create(alpha, positive, weights, l2)
    problem = Problem.create(dictionary, penalty, device_for(signals, dictionary, device))
    arch = (DEFAULT_ARCH if codes is None else "adaptive") if arch is None else arch
    recipe = Recipe(arch, depth, target, steps, batch_size, seed, options)
    checks.require_features(signals, problem.atoms.n_features)
    checks.require_finite(signals, "x")
    stages = Stages(progress)
    if codes is not None:
        if target != "teacher":
            raise InputError('codes= and target="objective" name two different aims; pass one')
        codes = checks.as_signals(codes, "codes")
        if tuple(codes.shape) != (shape := (len(signals), problem.atoms.n_atoms)):
            raise InputError(f"codes must have the shape {shape}, not {tuple(codes.shape)}")
        examples = Examples(signals, codes, np.arange(len(signals)))
    else:
        examples = recipe.examples(problem, signals, stages)
    return recipe.train(problem, examples, stages).to(home)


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

    def candidates(self, problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
        """The architecture's, less any option that a subclass has dropped."""
        known = self.architecture.default_options()
        return [
            {name: value for name, value in candidate.items() if name in known}
            for candidate in self.architecture.candidates(problem, signals)
        ]

    def build(self, problem: Problem, candidate: dict[str, Any], signal_scale: float) -> Encoder:
        """An untrained encoder, on the problem's device."""
        options = candidate | self.options
        encoder = self.architecture(problem, depth=self.depth, signal_scale=signal_scale, **options)
        return encoder.to(problem.device)

    def parent(self, problem: Problem, signals: Tensor, signal_scale: float) -> Encoder:
        """Untrained, for an architecture with one candidate."""
        (candidate,) = self.candidates(problem, signals)
        return self.build(problem, candidate, signal_scale)

    def require_room(self, encoder: Encoder, n_rows: int) -> None:
        """For the weights, their gradients, moments and copies, and a batch's values."""
        weights, rows = list(encoder.parameters()), min(self.batch_size, n_rows)
        size = 28 * sum(weight.numel() for weight in weights) + 12 * rows * encoder.cost()[1]
        job = f"training {encoder.arch} of depth {self.depth} on batches of {rows:,}"
        require_room(size, job, "lower batch_size, depth or the number of atoms", weights[0].device)

    def train(self, problem: Problem, examples: Examples, stages: Stages) -> Encoder:
        with training_context(problem.device):
            training, validation = examples.split(self.seed)
            encoder, loss = self._start(problem, training, validation, stages)
            steps = self._default_steps(encoder, training) if self.steps is None else self.steps
            schedule = Schedule(steps, self.batch_size, self.seed)
            fit(encoder, training, validation, loss, schedule, stages.hooks("encoder", "training"))
        return encoder

    def _start(
        self, problem: Problem, training: Examples, validation: Examples, stages: Stages
    ) -> tuple[Encoder, Loss]:
        """The best of the architecture's candidates and its tuned tied form, and the loss."""
        sample = validation._replace(rows=validation.rows[:512])
        hooks = stages.within("start").hooks("encoder", "tuning")
        places = draw_indices(len(training.rows), 512, self.seed, 0)
        signals, targets, _ = training.batch(places, problem.device)
        signals, limit = tamed(signals.double()), usual_limit(signals)
        atom_scale = float(problem.atoms.norms.median())
        signal_scale = float(row_norms(signals).mean()) or problem.penalty.alpha / atom_scale
        signal_scale = float(row_scales(signals.new_tensor([signal_scale])))
        loss = objective_loss(problem, signal_scale, limit)
        if targets is not None:
            loss = code_loss(signal_scale / atom_scale, limit, usual_limit(targets))

        def error(encoder: Encoder) -> float:
            return hooks.ranks.agree(mean_loss(encoder, sample, loss))

        def best(recipe: Recipe) -> Encoder:
            candidates = hooks.ranks.agree(recipe.candidates(problem, signals))
            return min((recipe.build(problem, c, signal_scale) for c in candidates), key=error)

        plain = best(self)
        self.require_room(plain, len(training.rows))
        if self.architecture.tied is None:
            return plain, loss
        tied, steps = best(self.tied()), TUNING_STEPS if self.steps is None else self.steps // 4
        schedule = Schedule(min(steps, TUNING_STEPS), self.batch_size, self.seed)
        fit(tied, training, sample, loss, schedule, hooks)
        (tuned := copy.deepcopy(plain)).adopt(tied)
        return min(plain, tuned, key=error), loss

    def _default_steps(self, encoder: Encoder, training: Examples) -> int:
        products, entries = encoder.cost()  # torch's element-wise steps are slow
        affordable = WORK / ((products + 100 * entries) * self.batch_size)
        epochs = MAX_EPOCHS * len(training.rows) / self.batch_size
        share = DEFAULT_ARCH_SHARE if encoder.arch == DEFAULT_ARCH else 1
        return int(max(MIN_STEPS, share * min(affordable, epochs, MAX_STEPS)))
