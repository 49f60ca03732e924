"""`lista.train_encoder`: check what the user asks for, and hand it to the one training loop."""

import copy
import math
from collections.abc import Callable, Iterable, Sized
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lista._core import checks
from lista._core.atomic import PathLike
from lista._core.conversion import ArrayLike
from lista._core.devices import Device, device_of, ignores_default_device
from lista._core.errors import InputError
from lista.encoders import Encoder
from lista.encoders.alpha_range import AlphaRange
from lista.encoders.preprocessing import Preprocessing
from lista.problem.operator import Operator
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem, device_for
from lista.problem.zero_codes import require_some_codes
from lista.training.batches import Batches, Part, as_part, is_stream
from lista.training.examples import MAX_VALIDATION_ROWS, Examples, Stream
from lista.training.feed import Feed, prepared, unlabelled
from lista.training.loop import Entry, training_context
from lista.training.stages import Stages
from lista.training.train import (
    BATCH_SIZE,
    DEFAULT_ARCH,
    DEFAULT_DEPTH,
    RECOVERY_ARCH,
    Changes,
    Recipe,
    typical_alpha,
)

HEAD_ROWS = 2**11, 10 * 2**10  # the least and the most of a stream that is read before training


@ignores_default_device
def train_encoder(
    x: ArrayLike | Iterable[Any],
    dictionary: ArrayLike | Operator | None = None,
    alpha: float | tuple[float, float] | None = None,
    *,
    arch: str | None = None,
    depth: int | None = None,
    seed: int = 0,
    target: str | None = None,
    codes: ArrayLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    positive: bool | None = None,
    weights: ArrayLike | None = None,
    l2: float | None = None,
    init: Encoder | None = None,
    loss: Callable[..., Tensor] | None = None,
    validation: ArrayLike | Iterable[Any] | None = None,
    lr_factor: float = 1.0,
    callback: Callable[[Encoder, Entry], object] | None = None,
    learn_dictionary: bool | None = None,
    log_dir: PathLike | None = None,
    device: Device = None,
    progress: bool = False,
    **options: Any,
) -> Encoder:
    """Train a network to give the lasso's codes, or true ones, in a few layers.

    Args:
        x: Signals, (n_samples, n_features); or a `DataLoader` or generator, perhaps endless, of
            batches of them or of pairs (signals, true codes).
        dictionary, alpha, positive, weights, l2: The lasso, as for `lista.solve`. With
            alpha=(low, high), a call may ask for any alpha between them. True codes need none.
        arch: A key of `lista.encoders.ARCHITECTURES`; "admm", or for true codes "adaptive".
        depth: The number of layers after the first shrinkage; by default 7.
        target: "teacher", the default, aims at the certified codes, "objective" at the objective.
        codes: Your own true codes, (n_samples, n_atoms), to aim at in place of the teacher's.
        steps: The number of minibatches; by default set from the sizes, not from a clock.
        batch_size: By default 256, or that of the first batch of `x`.
        init: An encoder to continue from, which is left unchanged. It gives the defaults.
        loss: From (signals, codes, targets) to a value for each row. It is also given `encoder`
            and `alpha` if it has parameters of those names.
        validation: Rows in any of the forms of `x`. By default a tenth of `x` is held out.
        lr_factor: Multiplies every learning rate.
        callback: Called after each validation with the encoder and the latest entry of its
            `history`. If it returns True, training ends.
        learn_dictionary: Learn the atoms too, on the objective or on your `loss`.
        log_dir: A folder for TensorBoard's pages.
        device: Where to compute: by default where `x` is.
        options: Those of the architecture.

    Returns:
        An encoder in eval mode, on the device of `x`, with the weights that validated best.

    >>> x = torch.randn(200, 4)
    >>> encoder = lista.train_encoder(x, torch.randn(6, 4), alpha=0.1, steps=10)
    >>> encoder(x).shape, encoder.history[-1]["step"]
    (torch.Size([200, 6]), 10)
    """
    for name, function in ("loss", loss), ("callback", callback):
        if function is not None and not callable(function):
            raise InputError(f"{name} must be a function, not {function!r}")
    if init is not None:
        _require_same_network(init, {"arch": arch, "depth": depth} | options)
        arch, depth, options = init.arch, init.depth, init.options
        if learn_dictionary is None:
            learn_dictionary = (
                init.learned_atoms is not None and init.learned_atoms.directions.requires_grad
            )
    elif dictionary is None:
        raise InputError("pass a dictionary, or an encoder to continue from as init=")
    lr_factor = checks.number(lr_factor, "lr_factor", zero=True)
    steps = None if steps is None else checks.count(steps, "steps", 0)

    batches = None
    if is_stream(x):
        if codes is not None:
            raise InputError("codes= goes with an array; let x give pairs (signals, codes)")
        batches = Batches(x, "x", BATCH_SIZE)
        batch_size = checks.count(batches.size if batch_size is None else batch_size, "batch_size")
        needed = math.inf if steps is None else steps * batch_size
        first = batches.take(min(max(needed, HEAD_ROWS[0]), HEAD_ROWS[1]), one_round=True)
    else:
        first = as_part(x, codes, "x")
    home, given = device_of(first.signals), first.targets is not None
    if arch is None:
        arch = RECOVERY_ARCH if getattr(first.targets, "ndim", 0) == 2 else DEFAULT_ARCH
    if target is None:
        target = "objective" if learn_dictionary and not given else "teacher"
    depth = DEFAULT_DEPTH if depth is None else depth
    batch_size = BATCH_SIZE if batch_size is None else batch_size
    recipe = Recipe(arch, depth, target, steps, batch_size, seed, options)
    if given and recipe.target != "teacher":
        raise InputError('true codes and target="objective" name two different aims; pass one')
    if learn_dictionary and recipe.target == "teacher" and (loss is None or not given):
        raise InputError(
            "fixed codes cannot teach a dictionary: it learns from the objective, or from your loss"
        )

    if init is not None:
        dictionary = init.dictionary.detach() if dictionary is None else dictionary
        alpha = init.alpha_range if alpha is None else alpha
        positive = init.positive if positive is None else positive
        weights = init.atom_weights if weights is None else weights
        l2 = init.l2 if l2 is None else l2
    assert dictionary is not None
    penalty = Penalty.create(1.0, bool(positive), weights, 0.0 if l2 is None else l2)
    problem = Problem.create(dictionary, penalty, device_for(first.signals, dictionary, device))
    with training_context(problem.device), ExitStack() as stack:
        preprocessing = Preprocessing(problem.atoms.n_features)
        if init is not None:
            init = _continued(init, problem)
            preprocessing, init.preprocessing = init.preprocessing, preprocessing
        first = prepared(first, preprocessing, "x")
        if alpha is None and not given:
            raise InputError("pass alpha, or true codes to aim at")
        if alpha is None:
            alpha = typical_alpha(first.signals, problem.dictionary)
        alphas = AlphaRange.create(alpha)
        problem = problem.with_penalty(alpha=alphas.middle)
        held = None if validation is None else _held_out(validation, preprocessing)
        _require_fitting_targets(first, held, problem, alphas, loss is not None)
        if not given:
            require_some_codes(
                alphas.high, problem.largest_useful_alpha, first.signals, problem.device
            )

        dashboard = None
        if log_dir is not None:
            from lista.training.dashboard import Dashboard  # its imports take a second

            stack.callback((dashboard := Dashboard(Path(log_dir))).close)
            dashboard.writer  # noqa: B018  A folder that cannot be written is refused now.
        stages = Stages(progress, dashboard.monitor if dashboard else None)
        feed = Feed(problem, alphas, recipe.target == "teacher", recipe.batch_size, seed, progress)
        training, checked = _examples(first, batches, held, feed, preprocessing, stages)
        report = None if callback is None else _reporter(callback, preprocessing)
        changes = Changes(init, loss, lr_factor, report, alphas, learn_dictionary, given)
        encoder = recipe.train_on(problem, training, checked, stages, changes)
        if dashboard is not None:
            encoder.preprocessing.layout = preprocessing.layout
            settings = {"steps": encoder.history[-1]["step"], "batch_size": recipe.batch_size}
            dashboard.review(
                encoder, checked, given, settings | {"seed": seed, "lr_factor": lr_factor}
            )
        encoder.preprocessing = preprocessing
        return encoder.to(home)


def _require_same_network(init: object, asked: dict[str, Any]) -> None:
    if not isinstance(init, Encoder):
        raise InputError(
            f"init must be an Encoder, as from load_encoder; not {type(init).__name__}"
        )
    own = {"arch": init.arch, "depth": init.depth} | init.options
    for name, value in asked.items():
        if value is not None and value != own.get(name):
            raise InputError(f"init has {name}={own.get(name)!r}, which cannot become {value!r}")


def _continued(init: Encoder, problem: Problem) -> Encoder:
    """A copy for the problem, but still for its own alpha."""
    own = init.problem(problem.device)

    def same(ours: Tensor | None, theirs: Tensor | None) -> bool:
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return ours is theirs
        return bool((ours - theirs).abs().max() <= 1e-6 * ours.abs().max())  # as in float32

    if (init.positive, init.l2) != (problem.penalty.positive, problem.penalty.l2) or not same(
        own.penalty.weights, problem.penalty.weights
    ):
        raise InputError("positive, weights and l2 must be those of init; leave them out")
    if not any(parameter.requires_grad for parameter in init.parameters()):
        raise InputError("every parameter of init is frozen; call init.requires_grad_()")
    fits = same(own.dictionary, problem.dictionary)
    encoder = copy.deepcopy(init) if fits else init.for_dictionary(problem.operator)
    narrow = next(encoder.parameters()).itemsize < 4
    return (encoder.float() if narrow else encoder).to(problem.device)


def _held_out(validation: Any, preprocessing: Preprocessing) -> Part:
    if not is_stream(validation):
        return prepared(as_part(validation, None, "validation"), preprocessing, "validation")
    limit = math.inf if isinstance(validation, Sized) else MAX_VALIDATION_ROWS
    part = Batches(validation, "validation", BATCH_SIZE).take(limit, one_round=True)
    return prepared(part, preprocessing, "validation")


def _require_fitting_targets(
    first: Part, held: Part | None, problem: Problem, alphas: AlphaRange, own_loss: bool
) -> None:
    if first.targets is not None and held is not None and held.targets is None:
        raise InputError("x comes with codes, so validation must too: pass (signals, codes)")
    for signals, targets in first, held or first:
        if targets is None or own_loss:
            continue
        if tuple(targets.shape) != (shape := (len(signals), problem.atoms.n_atoms)):
            raise InputError(
                f"codes must have the shape {shape}, not {tuple(targets.shape)}; if they are "
                "labels, leave them out, or pass a loss that takes them"
            )
        if alphas.varies:
            raise InputError("given codes are the same for every alpha, so it cannot be a range")


def _examples(
    first: Part,
    batches: Batches | None,
    held: Part | None,
    feed: Feed,
    preprocessing: Preprocessing,
    stages: Stages,
) -> tuple[Examples | Stream, Examples]:
    """For training and for validation."""
    training = unlabelled(first)
    if labelled := batches is None and not feed.alphas.varies:
        if feed.teaches and first.targets is None:
            training = stages.label(feed.problem, first.signals)
        if held is None:
            return training.split(feed.seed)
    training, validation = (
        training.split(feed.seed) if held is None else (training, unlabelled(held))
    )
    checked = feed.validation(validation)
    if batches is not None:
        return feed.stream(training, batches, preprocessing, None if held else validation), checked
    return training if labelled else feed.over_range(training), checked


def _reporter(
    callback: Callable[[Encoder, Entry], object], preprocessing: Preprocessing
) -> Callable[[Encoder, Entry], bool]:
    """The callback sees the encoder as it will be returned: in eval mode, and taking raw rows."""

    def report(encoder: Encoder, entry: Entry) -> bool:
        device = next(encoder.parameters()).device
        bare, encoder.preprocessing = encoder.preprocessing, preprocessing.to(device)
        answer = callback(encoder.eval(), entry)
        encoder.preprocessing = bare
        # Only a truth value, and not whatever a last expression happened to return.
        return getattr(answer, "dtype", type(answer)) in (bool, torch.bool) and bool(answer)

    return report
