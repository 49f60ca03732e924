"""Train SRC's encoder from the gallery alone.

A gallery image codes as itself, which teaches nothing about queries. So each is coded by the
gallery without its fold, and the networks for all folds share the few numbers that ADMM has for a
layer. The network for the whole gallery takes those numbers over.
"""

import numpy as np
import torch
from torch import Tensor, nn

from lista.atoms import Atoms, unit_rows
from lista.classifier.gallery import Gallery
from lista.encoders import Encoder
from lista.encoders.tied_admm import TiedADMM
from lista.problem import Problem
from lista.training.examples import Examples, Loss
from lista.training.loop import Schedule, fit, mean_loss, training_context
from lista.training.stages import Stages

DEPTH, STEPS, BATCH_SIZE = 4, 200, 96
FOLDS, MAX_QUERIES = 5, 1200
SHARPNESS = 8.0  # turns logarithms of squared class residuals into logits
CODE_WEIGHT = 0.1  # the power on the code error, which keeps SCI meaningful
MIXTURES = 20_000


class Folds(nn.Module):
    """The networks for the folds, as one model. A signal's last entry is the number of its fold."""

    arch = TiedADMM.arch

    def __init__(self, galleries: list[Gallery], alpha: float, depth: int, rho: float) -> None:
        super().__init__()
        # A plain list: only the shared numbers are this module's parameters.
        self.encoders = [_network(gallery, alpha, depth, rho) for gallery in galleries]
        for name, parameter in self.encoders[0].named_parameters():
            self.register_parameter(name, nn.Parameter(parameter.clone()))
        for encoder in self.encoders:
            self.lend(encoder)

    def lend(self, encoder: Encoder) -> None:
        for name, parameter in self.named_parameters():
            setattr(encoder, name, parameter)

    def step_sizes(self) -> dict[str, float]:
        return self.encoders[0].step_sizes()

    def forward(self, signals: Tensor) -> Tensor:
        codes = signals.new_zeros(len(signals), len(self.encoders[0].dictionary))
        for number, encoder in enumerate(self.encoders):
            rows = signals[:, -1] == number
            codes[rows] = encoder(signals[rows, :-1])
        return codes


def _network(gallery: Gallery, alpha: float, depth: int, rho: float) -> Encoder:
    encoder = TiedADMM(gallery.atoms, alpha, depth, rho=rho, signal_scale=1.0)
    return encoder.requires_grad_(False).to(gallery.atoms.device)


def _class_loss(gallery: Gallery) -> Loss:
    """Cross-entropy on class residuals, times a small power of the code error."""
    atoms, classes = gallery.atoms, gallery.classes.to(gallery.atoms.device)
    sizes = np.diff(gallery.starts).tolist()
    grams = [part @ part.T for part in atoms.split(sizes)]

    def loss(signals: Tensor, codes: Tensor, targets: Tensor | None) -> Tensor:
        assert targets is not None
        parts = zip(codes.split(sizes, 1), grams, strict=True)
        fitted = torch.cat([part @ gram for part, gram in parts], 1)
        gains = codes * (fitted - 2 * signals[:, :-1] @ atoms.T)
        squared = codes.new_ones(len(codes), gallery.n_classes).index_add(1, classes, gains)
        logits = -SHARPNESS * squared.clamp(min=1e-6).log()
        errors = nn.functional.cross_entropy(logits, targets[:, -1].long(), reduction="none")
        distance = (codes - targets[:, :-1]).square().sum(1).mean() + 1e-12
        return (1 + errors) * distance**CODE_WEIGHT

    return loss


def train_on_folds(
    gallery: Gallery, alpha: float, depth: int | None, steps: int | None, seed: int, stages: Stages
) -> Encoder:
    depth, device = DEPTH if depth is None else depth, gallery.atoms.device
    problem = Problem(Atoms(gallery.atoms), alpha)
    rhos = [candidate["rho"] for candidate in TiedADMM.candidates(problem, gallery.atoms[:256])]
    masks = gallery.folds(FOLDS, seed)
    if not masks:
        return _network(gallery, alpha, depth, rhos[3]).requires_grad_().eval()
    masks = masks[: max(1, round(MAX_QUERIES / int(masks[0].sum())))]
    galleries, signals, targets = [gallery.without(mask) for mask in masks], [], []
    for number, (mask, rest) in enumerate(zip(masks, galleries, strict=True)):
        queries = gallery.atoms[mask].cpu()
        labelled = stages.label(Problem(Atoms(rest.atoms), alpha), queries)
        queries, codes = labelled.batch(slice(None), queries.device)
        assert codes is not None
        signals.append(nn.functional.pad(queries, (0, 1), value=number))
        targets.append(torch.cat([codes, gallery.classes[mask][labelled.rows, None]], 1))
    examples = Examples(torch.cat(signals), torch.cat(targets), np.arange(sum(map(len, signals))))

    with training_context(device):
        loss, first = _class_loss(gallery), examples._replace(rows=np.arange(len(signals[0])))
        hooks = stages.hooks("encoder")
        rho = min(
            rhos[1::2], key=lambda r: mean_loss(Folds(galleries[:1], alpha, depth, r), first, loss)
        )
        rho = hooks.ranks.agree(rho)
        model = Folds(galleries, alpha, depth, rho)
        schedule = Schedule(STEPS if steps is None else steps, BATCH_SIZE, seed)
        # Some forty numbers cannot overfit, so every query both trains and validates.
        fit(model, examples, examples, loss, schedule, hooks)
        encoder = _network(gallery, alpha, depth, rho)
        model.lend(encoder)
    return encoder.requires_grad_().eval()


def carry_over(encoder: TiedADMM, gallery: Gallery) -> Encoder:
    """The network with the same learned numbers, for another gallery."""
    twin = _network(gallery, encoder.alpha, encoder.depth, encoder.options["rho"])
    twin.load_state_dict(dict(encoder.named_parameters()), strict=False)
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
