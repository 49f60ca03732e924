"""`lista train`: data, dictionary, teacher, encoder and evaluation, and SRC if there are labels."""

import dataclasses
import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lista._core import checks
from lista._core.atomic import write_atomically
from lista._core.chunks import chunks
from lista._core.conversion import to_tensor
from lista._core.errors import InputError
from lista._core.sampling import draw_indices
from lista.cli import coding, denoising, recognition, recovery, sources
from lista.cli.recognition import Labelled, Strangers
from lista.cli.report import report
from lista.cli.run_folder import CLASSIFIER, ENCODER, METRICS, STAGES
from lista.cli.saved_stages import SavedStages
from lista.cli.settings import DenoiserSettings, RecoverySettings, Train
from lista.cli.teacher_cache import TeacherCache, fingerprint
from lista.data.dataset import printable
from lista.encoders import Encoder
from lista.estimators.src import pictures
from lista.estimators.src.classifier import SRC
from lista.training.dashboard import Dashboard
from lista.training.distributed import Ranks, launched_ranks
from lista.training.evaluation import EVALUATION_ROWS, described, evaluate


def run(settings: Train, folder: Path | None) -> None:
    """Only the leading process has a folder, and its settings hold for all."""
    with launched_ranks() as ranks:
        settings, finished = ranks.agree((settings, folder and (folder / METRICS).exists()))
        if not finished:
            _check(settings)
            ranks.device(settings.device, work=0)  # refuses a bad one before any data is read
            paths = {"photographs": denoising.train, "recovery": recovery.train}
            paths.get(settings.data.source, _work)(settings, folder, ranks)
    if folder is not None:
        shutil.rmtree(folder / STAGES, ignore_errors=True)
        print(report(json.loads((folder / METRICS).read_text("utf-8")), folder))


def _check(settings: Train) -> None:
    if settings.data.source != "recovery":
        coding.recipe(settings)
        if settings.recovery != RecoverySettings():
            raise InputError("the options under recovery need +experiment=recovery")
    if settings.data.source != "photographs" and settings.denoiser != DenoiserSettings():
        raise InputError("the options under denoiser need +experiment=denoise")
    checks.number(settings.l2, "l2", zero=True)
    checks.count(settings.dictionary.steps, "dictionary.steps")
    for name, value, check in (
        ("alpha", settings.alpha, checks.number),
        ("dictionary.n_atoms", settings.dictionary.n_atoms, checks.count),
        ("training.max_rows", settings.training.max_rows, checks.count),
    ):
        if value is not None:
            check(value, name)


def _size(settings: Train, split: sources.Split, atoms: torch.Tensor | None) -> int:
    """Rows * atoms * features."""
    n_rows, n_features = len(split.train), split.dataset.signals.shape[1]
    default = coding.default_atoms(n_features) if split.dataset.labels is None else n_rows
    n_atoms = (settings.dictionary.n_atoms or default) if atoms is None else len(atoms)
    return n_rows * n_atoms * n_features


def _work(settings: Train, folder: Path | None, ranks: Ranks) -> None:
    split = sources.load(settings.data, settings.seed, folder)
    dataset, classifier, strangers, encoder = split.dataset, None, None, None
    atoms = coding.own_dictionary(settings, dataset.signals.shape[1])
    device = ranks.device(settings.device, _size(settings, split, atoms))
    rows = dataset.signals[split.test if len(split.test) else split.train[:EVALUATION_ROWS]]
    rows = sources.damaged(rows, settings.data, dataset.layout, settings.seed)
    if dataset.labels is not None:
        classifier = recognition.configure(settings, split, device)
    if ranks.leads:
        summary = f"Data: {dataset.summary()}; {len(split.test):,} held out."
        print(summary, *map(printable, dataset.notes), sep="\n  ", flush=True)

    with ExitStack() as stack:
        dashboard = Dashboard(folder) if folder else None
        if dashboard:
            stack.callback(dashboard.close)
        cached = folder and (
            Path(settings.cache).expanduser() if settings.cache else folder / STAGES / "teacher"
        )
        cache = TeacherCache(cached, folder, ranks)
        stages = SavedStages(
            folder and folder / STAGES, cache, ranks, dashboard.monitor if dashboard else None
        )
        _require_same_data(split, atoms, stages)
        metrics: dict[str, Any] = {"held_out_rows": len(split.test)}
        if (
            classifier is None
            or atoms is not None
            or recognition.too_large(classifier, split, settings)
        ):
            log = dashboard.dictionary if dashboard else None
            encoder = coding.train_encoder(split, atoms, settings, stages, device, log)
        if classifier is not None:
            samples = recognition.gallery(split, settings.classifier.max_samples, settings.seed)
            recognition.fit(
                classifier, samples, settings, stages.within("src") if encoder else stages
            )
            classifier.layout_, metrics["gallery_samples"] = (
                dataset.layout.copy(),
                len(samples.rows),
            )
            test = Labelled(rows[: len(split.test)], np.asarray(dataset.labels)[split.test])
            strangers = recognition.try_strangers(classifier, samples, test, stages)
            if encoder is None and (encoder := getattr(classifier, "encoder_", None)):
                metrics["encoder_holds_samples"] = True
        if folder is None or dashboard is None:
            return

        metrics |= {
            "teacher_rows_solved": cache.rows_solved,
            "teacher_rows_reused": cache.rows_reused,
        }
        if encoder is not None:
            encoder.save(folder / ENCODER)
            metrics |= _review_encoder(encoder, rows, dashboard, device)
        if classifier is not None:
            classifier.save(folder / CLASSIFIER)
            metrics |= _review_rejection(classifier, strangers, dashboard)
            if len(split.test):
                metrics |= _review_classifier(classifier, test, dashboard)
                metrics |= recognition.cost_of_reducing(classifier, split, test)
        dashboard.results(dataclasses.asdict(settings), metrics)
    write_atomically(folder / METRICS, json.dumps(metrics, indent=2).encode())


def _require_same_data(
    split: sources.Split, atoms: torch.Tensor | None, stages: SavedStages
) -> None:
    signals = split.dataset.signals
    parts = [fingerprint(signals[part]) for part in chunks(*signals.shape)]
    labels = None if split.dataset.labels is None else split.dataset.labels.astype(str)
    stages.require_same_data(fingerprint(parts, labels, None if atoms is None else atoms.numpy()))


def _review_encoder(
    encoder: Encoder, rows: np.ndarray, dashboard: Dashboard, device: torch.device
) -> dict[str, Any]:
    sample = rows[draw_indices(len(rows), EVALUATION_ROWS, 0, 0)]
    dtype = torch.float64 if sample.dtype == np.float64 else torch.float32
    evaluation = evaluate(encoder, to_tensor(sample, dtype, device))
    dashboard.encoder(encoder, evaluation)
    return described(encoder) | evaluation.metrics


def _review_classifier(classifier: SRC, test: Labelled, dashboard: Dashboard) -> dict[str, float]:
    metrics, predicted = recognition.score(classifier, test)
    dashboard.figure("src/confusion", pictures.confusion(test.labels, predicted))
    usable = test.rows.any(1)
    for tag, chosen in ("right", predicted == test.labels), ("wrong", predicted != test.labels):
        for row in np.flatnonzero(chosen & usable)[:1]:
            figure = classifier.explain(test.rows[row], test.labels[row])
            dashboard.figure(f"src/explained_{tag}", figure)
    return metrics


def _review_rejection(
    classifier: SRC, strangers: Strangers | None, dashboard: Dashboard
) -> dict[str, Any]:
    metrics = {"contrast": classifier.contrast_, "false_reject_rate": classifier.false_reject_rate}
    if strangers is None:
        return metrics
    enrolled, confidence, accepted = strangers
    if enrolled.any():
        dashboard.figure("src/rejection", pictures.rejection_roc(enrolled, confidence))
    return metrics | {"strangers_accepted_share": float(accepted[~enrolled].mean())}
