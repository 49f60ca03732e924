"""The run's path for `+experiment=recovery`: find planted sparse codes from their measurements."""

import dataclasses
import json
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.atomic import write_atomically
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import unit_rows
from lista.cli import coding
from lista.cli.run_folder import ENCODER, METRICS, STAGES
from lista.cli.saved_stages import SavedStages
from lista.cli.settings import RecoverySettings, Train, refuse_unused
from lista.cli.teacher_cache import TeacherCache, fingerprint
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.training.dashboard import Dashboard
from lista.training.distributed import Ranks
from lista.training.evaluation import EVALUATION_ROWS, described, evaluate
from lista.training.examples import Examples
from lista.training.train import RECOVERY_ARCH, Changes, typical_alpha


def gaussian_atoms(n_atoms: int, n_features: int, seed: int) -> Tensor:
    generator = np.random.default_rng([seed, 0])
    return unit_rows(torch.from_numpy(generator.standard_normal((n_atoms, n_features))))


def planted(
    atoms: Tensor, own: RecoverySettings, seed: int, positive: bool = False
) -> list[tuple[Tensor, Tensor]]:
    """Signals and their codes, to test on and to train on. The noise changes no code."""
    n_rows = EVALUATION_ROWS + checks.count(own.n_signals, "recovery.n_signals")
    if checks.number(own.active, "recovery.active") > 1:
        raise InputError(f"recovery.active is a probability, so it cannot be {own.active}")
    noise = checks.number(own.noise, "recovery.noise", zero=True)
    job = f"planting {n_rows:,} codes"
    require_room(12 * n_rows * sum(atoms.shape), job, "lower recovery.n_signals")
    values, places, errors = (np.random.default_rng([seed, part]) for part in (1, 2, 3))
    codes = torch.from_numpy(values.standard_normal((n_rows, len(atoms)), np.float32))
    codes *= torch.from_numpy(places.random(codes.shape, np.float32) < own.active)
    signals = (codes.abs_() if positive else codes) @ atoms.float()
    # From the expected power, so that the test rows are the same for any number of others.
    deviation = noise * float(own.active * atoms.square().sum() / atoms.shape[1]) ** 0.5
    signals += deviation * torch.from_numpy(errors.standard_normal(signals.shape, np.float32))
    parts = slice(EVALUATION_ROWS), slice(EVALUATION_ROWS, None)
    return [(signals[part], codes[part]) for part in parts]


def _atoms(settings: Train) -> Tensor:
    n_features = checks.count(settings.recovery.n_features, "recovery.n_features")
    if (atoms := coding.own_dictionary(settings, None)) is not None:
        return atoms
    n_atoms = settings.dictionary.n_atoms or 2 * n_features
    require_room(16 * n_atoms * n_features, f"drawing {n_atoms:,} atoms", "take fewer")
    return gaussian_atoms(n_atoms, n_features, settings.seed)


def train(settings: Train, folder: Path | None, ranks: Ranks) -> None:
    unused = {
        "data.path": settings.data.path,
        "training.target": settings.training.target != "teacher",
    }
    refuse_unused(settings, "recovery", unused)
    settings.data.allow("recovery")
    recipe, atoms, own = coding.recipe(settings, RECOVERY_ARCH), _atoms(settings), settings.recovery
    test, (signals, codes) = planted(atoms, own, settings.seed, settings.positive)
    device = ranks.device(settings.device, len(signals) * atoms.numel())
    if ranks.leads:
        rows = f"{len(signals) + len(test[0]):,} rows of {atoms.shape[1]:,} values, no labels"
        print(f"Data: {rows}; {len(test[0]):,} held out.", flush=True)
    alpha = typical_alpha(signals, atoms) if settings.alpha is None else settings.alpha
    penalty = Penalty.create(alpha, settings.positive, l2=settings.l2)
    problem = Problem.create(atoms, penalty, device)

    with ExitStack() as stack:
        dashboard = stack.enter_context(closing(Dashboard(folder))) if folder else None
        monitor, cache = dashboard.monitor if dashboard else None, TeacherCache(None, folder, ranks)
        stages = SavedStages(folder and folder / STAGES, cache, ranks, monitor)
        stages.require_same_data(fingerprint(atoms.numpy(), codes.numpy()))
        parts = Examples(signals, codes, np.arange(len(signals))).split(settings.seed)
        encoder = recipe.train_on(problem, *parts, stages, Changes(true_codes=True))
        if folder is None or dashboard is None:
            return
        encoder.save(folder / ENCODER)
        evaluation = evaluate(encoder, *(part.to(device) for part in test))
        dashboard.encoder(encoder, evaluation)
        metrics = {"held_out_rows": len(test[0])} | described(encoder) | evaluation.metrics
        dashboard.results(dataclasses.asdict(settings), metrics)
    write_atomically(folder / METRICS, json.dumps(metrics, indent=2).encode())
