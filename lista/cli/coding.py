"""The run's path without labels: dictionary, teacher, encoder."""

import re
from pathlib import Path

import torch
from torch import Tensor

from lista._core.chunks import chunks
from lista._core.conversion import Rows, to_tensor
from lista._core.devices import CPU
from lista._core.errors import InputError
from lista._core.sampling import draw_indices, take
from lista.cli.saved_stages import SavedStages
from lista.cli.settings import Train
from lista.cli.sources import Split
from lista.data.dataset import Reading
from lista.data.disk import spool
from lista.data.files import existing, read_files
from lista.encoders import Encoder
from lista.encoders.preprocessing import Preprocessing
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.training.dictionary import Callback, learn_dictionary
from lista.training.train import DEFAULT_ARCH, DEFAULT_DEPTH, Recipe, typical_alpha

MAX_DEFAULT_ATOMS = 512


def recipe(settings: Train, arch: str = DEFAULT_ARCH) -> Recipe:
    encoder, training = settings.encoder, settings.training
    depth = DEFAULT_DEPTH if encoder.depth is None else encoder.depth
    length = training.steps, training.batch_size, settings.seed
    return Recipe(encoder.arch or arch, depth, training.target, *length, encoder.options)


def default_atoms(n_features: int) -> int:
    return min(2 * n_features, MAX_DEFAULT_ATOMS)


def own_dictionary(settings: Train, n_features: int | None) -> Tensor | None:
    if settings.dictionary.path is None:
        return None
    path = existing(settings.dictionary.path, "dictionary.path")
    own = settings.dictionary
    reading = Reading(variable=own.variable, samples=own.samples, labels="none")
    try:
        atoms = read_files(path, reading, width=n_features).signals
    except InputError as error:
        message = re.sub(r"data\.(samples|variable)", r"dictionary.\1", str(error))
        if re.search(r"data\.\w+=", message):
            message += "; these options do not reach dictionary.path, so save the atoms as .npy"
        raise InputError(message) from None
    return to_tensor(atoms[:], torch.float64)


def _training_signals(
    split: Split, preprocessing: Preprocessing, settings: Train, scratch: Path | None
) -> Rows:
    signals, limit = split.dataset.signals, settings.training.max_rows or len(split.train)
    rows = split.train[draw_indices(len(split.train), limit, settings.seed, 0)]
    dtype = torch.float64 if signals.dtype.itemsize > 4 else torch.float32
    parts = (take(signals, rows[part], dtype, CPU) for part in chunks(len(rows), signals.shape[1]))
    return spool((preprocessing(part).numpy() for part in parts), scratch)


def train_encoder(
    split: Split,
    atoms: Tensor | None,
    settings: Train,
    stages: SavedStages,
    device: torch.device,
    callback: Callback | None,
) -> Encoder:
    data, n_features = settings.data, split.dataset.signals.shape[1]
    preprocessing = Preprocessing(
        n_features, None, data.center, data.norm, split.dataset.layout.copy()
    )
    signals = _training_signals(split, preprocessing, settings, stages.cache.scratch)
    alpha = typical_alpha(signals, atoms) if settings.alpha is None else settings.alpha

    def learn() -> dict[str, Tensor]:
        learned = learn_dictionary(
            signals,
            settings.dictionary.n_atoms or default_atoms(n_features),
            alpha,
            seed=settings.seed,
            steps=settings.dictionary.steps,
            positive=settings.positive,
            l2=settings.l2,
            device=device,
            progress=True,
            callback=callback,
            checkpoints=stages.solo_checkpoints("dictionary_so_far"),
        )
        return {"atoms": learned}

    atoms = stages.once("dictionary", learn)["atoms"] if atoms is None else atoms
    problem = Problem.create(
        atoms, Penalty.create(alpha, settings.positive, l2=settings.l2), device
    )
    plan = recipe(settings)
    encoder = plan.train(problem, plan.examples(problem, signals, stages), stages)
    encoder.preprocessing = preprocessing
    return encoder
