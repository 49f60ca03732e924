"""Train SRC's encoder from the gallery alone.

A gallery image codes as itself, which teaches nothing about queries. So each is coded by the
gallery without its fold, and the networks for all folds share a few numbers, which the network for
the whole gallery takes over. Whole matrices would only learn these few queries by heart.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from lista._core.norms import unit_rows
from lista._core.storage import Tensors
from lista.encoders import Encoder
from lista.encoders.tied_admm import TiedADMM
from lista.encoders.trainable import Trainable
from lista.estimators.src.gallery import Gallery
from lista.problem.problem import Problem
from lista.training.examples import Examples, Loss, objective_loss
from lista.training.loop import Schedule, fit, mean_loss, set_weights, training_context
from lista.training.stages import Stages
from lista.training.train import TUNING_STEPS, Recipe

SHARPNESS = 8.0  # turns logarithms of squared class residuals into logits
CODE_WEIGHT = 0.5  # the power on the code error
GRAM_ATOMS = 128  # small classes share one Gram matrix of about this size
MIXTURES = 20_000
ADMM_STEPS = 30


class Folds(Trainable):
    """The networks for the folds, as one model. Each signal comes with its fold's number.

    They share the architecture's `portable` numbers or, if it has none, a factor on each tensor.
    """

    def __init__(self, encoders: list[Encoder]) -> None:
        super().__init__()
        # A plain list: only the shared numbers are this module's parameters.
        self.encoders = [encoder.requires_grad_(False) for encoder in encoders]
        self.arch, self.portable = encoders[0].arch, encoders[0].portable
        self.n_atoms = len(encoders[0].dictionary)
        for name, start in encoders[0].named_parameters():
            if not self.portable:
                self.register_parameter(name, nn.Parameter(start.new_zeros(())))
            elif name in self.portable:
                self.register_parameter(name, nn.Parameter(start.clone()))

    def weights_for(self, encoder: Encoder) -> Tensors:
        return {
            name: shared if self.portable else shared.exp() * getattr(encoder, name)
            for name, shared in self.named_parameters()
        }

    def step_sizes(self) -> dict[str, float]:
        sizes = self.encoders[0].step_sizes()
        return sizes if self.portable else dict.fromkeys(sizes, 0.01)

    def forward(self, signals: Tensor, folds: Tensor) -> Tensor:
        codes = signals.new_zeros(len(signals), self.n_atoms)
        for number, encoder in enumerate(self.encoders):
            coder = functools.partial(
                torch.func.functional_call, encoder, self.weights_for(encoder)
            )
            codes = _fill(codes, folds == number, coder, signals)
        return codes


def _fill(found: Tensor, rows: Tensor, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`found`, with the function's values in the `rows` that are true."""
    if rows.is_cpu:
        found[rows] = function(*(part[rows] for part in inputs)).to(found.dtype)
        return found
    # A GPU computes every row: to pick some, the host would have to wait for their count.
    return function(*inputs).to(found.dtype).where(rows.view(-1, *[1] * (found.ndim - 1)), found)


def _teacher_loss(gallery: Gallery) -> Loss:
    """A power of the code error, times how far the class residuals are from the teacher's."""
    atoms, classes = gallery.atoms, gallery.classes.to(gallery.atoms.device)
    # Cut at the class boundaries on both sides of each mark, so that a large class stands alone.
    after = gallery.starts.searchsorted(np.arange(1, len(atoms), GRAM_ATOMS))
    cuts = np.r_[gallery.starts[after - 1], gallery.starts[after]]
    parts = [slice(*ends) for ends in itertools.pairwise(np.unique([*cuts, len(atoms)]))]
    # A class with more samples than features is quicker through its atoms than their Gram matrix.
    alone = [classes[p][0] == classes[p][-1] and len(atoms[p]) > 2 * atoms.shape[1] for p in parts]
    factors = [
        (atoms[p], atoms[p].T)
        if thin
        else (atoms[p] @ atoms[p].T * (classes[p, None] == classes[p]),)
        for p, thin in zip(parts, alone, strict=True)
    ]

    def beliefs(correlations: Tensor, codes: Tensor) -> Tensor:
        pieces = zip(codes.split([len(own[0]) for own in factors], 1), factors, strict=True)
        fitted = torch.cat([functools.reduce(torch.mm, own, piece) for piece, own in pieces], 1)
        ones, gains = codes.new_ones(len(codes), gallery.n_classes), fitted - 2 * correlations
        squared = ones.index_add(1, classes, codes * gains).clamp(min=1e-6)
        return (-SHARPNESS * squared.log()).log_softmax(1)

    def loss(signals: Tensor, codes: Tensor, targets: Tensor, own: Tensor) -> Tensor:
        correlations = signals @ atoms.T
        ours, wanted = beliefs(correlations, codes), beliefs(correlations, targets)
        errors = nn.functional.kl_div(ours, wanted, reduction="none", log_target=True).sum(1)
        distance = ((codes - targets).square().sum(1) * own).sum() / own.sum().clamp(min=1) + 1e-12
        return (1 + errors) * distance**CODE_WEIGHT

    return loss


def _objective_loss(problem: Problem) -> Loss:
    loss = objective_loss(problem, 1.0)
    return lambda signals, codes, targets, own: loss(signals, codes, targets)


def _by_fold(losses: list[Loss]) -> Loss:
    """Each of the losses is also told which of its rows are its own fold's."""

    def loss(signals: Tensor, codes: Tensor, targets: Tensor, folds: Tensor) -> Tensor:
        found = codes.new_zeros(len(codes))
        for number, own in enumerate(losses):
            rows = folds == number
            found = _fill(found, rows, own, signals, codes, targets, rows)
        return found

    return loss


def train_on_folds(
    folds: list[tuple[Gallery, Tensor]], alpha: float, recipe: Recipe, stages: Stages
) -> list[Callable[[Gallery], Encoder]]:
    """From galleries and queries that are not in them, to a network for any like gallery.

    By default the untrained one is offered too: closer codes need not settle more queries early.
    """
    problems, tied = [gallery.problem(alpha) for gallery, _ in folds], recipe.tied()
    signals, targets, losses = [], [], []
    for problem, (gallery, queries) in zip(problems, folds, strict=True):
        labelled = stages.label(problem, queries.cpu())
        queries, codes, _ = labelled.batch(slice(None), torch.device("cpu"))
        assert codes is not None
        signals.append(queries)
        targets.append(codes)
        by_teacher = recipe.target == "teacher"
        losses.append(_teacher_loss(gallery) if by_teacher else _objective_loss(problem))
    numbers = np.arange(len(folds)).repeat([len(part) for part in signals])
    examples = Examples(torch.cat(signals), torch.cat(targets), np.arange(len(numbers)), (numbers,))

    with training_context(problems[0].device):
        hooks, first = stages.hooks("folds", "training"), np.arange(len(signals[0]))
        sample = examples._replace(rows=first[:: 1 + len(first) // 256])
        start = min(
            tied.candidates(problems[0], folds[0][1]),
            key=lambda candidate: mean_loss(
                Folds([tied.build(problems[0], candidate, 1.0)]), sample, _by_fold(losses[:1])
            ),
        )
        start = hooks.ranks.agree(start)
        model = Folds([tied.build(problem, start, 1.0) for problem in problems])
        recipe.require_room(model.encoders[0], len(examples.rows))
        model.arch = recipe.architecture.arch
        starts_well = recipe.steps is None and tied.architecture is TiedADMM
        steps = (
            ADMM_STEPS if starts_well else TUNING_STEPS if recipe.steps is None else recipe.steps
        )
        schedule = Schedule(steps, recipe.batch_size, recipe.seed)
        # Some forty numbers hardly overfit, so every query both trains and validates.
        fit(model, examples, examples, _by_fold(losses), schedule, hooks)

    def network_for(gallery: Gallery, trained: bool = True) -> Encoder:
        problem = gallery.problem(alpha)
        with training_context(problem.device):
            encoder = tied.build(problem, start, 1.0)
            set_weights(encoder, model.weights_for(encoder) if trained else {})
            if tied is not recipe:
                tuned, encoder = encoder, recipe.parent(problem, gallery.atoms, 1.0)
                encoder.adopt(tuned)
        return encoder.eval()

    return [functools.partial(network_for, trained=t) for t in (True, False)[: 1 + starts_well]]


def moved(encoder: Encoder, gallery: Gallery) -> Encoder:
    """The network with the same numbers, all of them portable, on another gallery."""
    with training_context(gallery.atoms.device):
        options = {"depth": encoder.depth, "signal_scale": 1.0, **encoder.options}
        twin = type(encoder)(gallery.problem(encoder.alpha), **options).to(gallery.atoms.device)
        set_weights(twin, dict(encoder.named_parameters()))
    return twin.eval()


def mixtures(samples: Tensor, classes: Tensor, seed: int) -> Tensor:
    """The samples, and noisy blends within each class, to train a whole network on."""
    generator, count = torch.Generator().manual_seed(seed), max(0, MIXTURES - len(samples))
    sizes, samples = classes.bincount(), samples.cpu()
    first = torch.randint(len(samples), (count,), generator=generator)
    start, size = (sizes.cumsum(0) - sizes)[classes[first]], sizes[classes[first]]
    second = start + (size * torch.rand(count, generator=generator)).long().minimum(size - 1)
    blends = samples[first].lerp(samples[second], 0.5 * torch.rand(count, 1, generator=generator))
    noise = (
        torch.randn(blends.shape, generator=generator) * (samples[first] - samples[second]).abs()
    )
    return torch.cat([samples, unit_rows(blends + 0.25 * noise)])
