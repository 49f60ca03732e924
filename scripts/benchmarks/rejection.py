"""Whom SRC turns away, and how far its probabilities can be trusted."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from sklearn.metrics import log_loss

from lista._core.images import resize
from scripts.benchmarks.networks import other_galleries
from scripts.benchmarks.recognition import SEEDS, fit
from scripts.benchmarks.tables import Table, percent
from scripts.benchmarks.workloads import FACE_SIZE, Halves, Setting, face_halves, photographs

PEOPLE, PHOTOGRAPHS, DRAWS = (2, 10, 38), (1, 2, 5, 30), 3


def _enrolled(
    data: Halves, n_people: int, n_each: int | None, seed: int
) -> tuple[Halves, np.ndarray]:
    """A gallery of some of the people, and which of the queries are theirs."""
    generator = np.random.default_rng(seed)
    people = generator.permutation(np.unique(data.train_labels))[:n_people]
    own = (generator.permutation(np.flatnonzero(data.train_labels == name)) for name in people)
    kept = np.concatenate([rows[:n_each] for rows in own])
    gallery = data._replace(train=data.train[kept], train_labels=data.train_labels[kept])
    return gallery, np.isin(data.test_labels, people)


def rejection(setting: Setting) -> Iterator[Table]:
    found = defaultdict(list)
    for seed in SEEDS:
        data, options = face_halves(setting, seed), {"image_shape": FACE_SIZE, "random_state": seed}
        half, known = _enrolled(data, 19, None, seed)
        upside_down = data.test[known].reshape(-1, *FACE_SIZE)[:, ::-1]
        learned = [fit(part, setting, "learned", **options) for part in (half, data)]
        for name, (model, whole) in {
            "`learned`": learned,
            "`exact`": [model.with_exact_coder() for model in learned],
            "`exact`, `contrast=False`": [
                fit(part, setting, "exact", contrast=False, **options) for part in (half, data)
            ],
        }.items():
            accepted = model.recognize(data.test).accepted
            rates = 1 - accepted[known].mean(), accepted[~known].mean()
            flipped = model.recognize(upside_down).accepted.mean()
            found[name].append((whole.score(*data[2:]), *rates, flipped))
    rows = [[name, *map(_spread, np.transpose(values))] for name, values in found.items()]
    header = "Coder", "Accuracy, all enrolled", "Enrolled rejected", "Strangers accepted"
    yield Table("rejection", [*header, "Upside down, accepted"], rows)


def _spread(shares: np.ndarray) -> str:
    return f"{percent(shares.mean())} ({percent(shares.min(), 1)} to {percent(shares.max(), 1)})"


def _other_things(setting: Setting) -> dict[str, np.ndarray]:
    generator, shape = np.random.default_rng(0), (50, *FACE_SIZE)
    levels = np.linspace(0, 1, 50)[:, None, None] + np.zeros(shape)
    slopes = np.tensordot(generator.uniform(-1, 1, (50, 2)), np.indices(FACE_SIZE) / 400, 1)
    noise = generator.random(shape), generator.normal(0.5, 0.15, shape).clip(0, 1)
    return {
        "Noise": np.concatenate(noise),
        "Blank": np.concatenate(
            [levels, (0.5 + slopes + generator.normal(0, 0.004, shape)).round(2)]
        ),
        "Landscapes": np.stack(
            [resize(file.read(), FACE_SIZE) for file in photographs(setting, "val")]
        ),
    }


def junk(setting: Setting) -> Iterator[Table]:
    things, rows = _other_things(setting), []
    for n_people, n_each in itertools.product(PEOPLE, PHOTOGRAPHS):
        found = []
        for seed in range(DRAWS):
            data, known = _enrolled(face_halves(setting, seed), n_people, n_each, seed)
            model = fit(data, setting, "exact", image_shape=FACE_SIZE, random_state=seed)
            accepted = model.recognize(data.test).accepted
            rates = 1 - accepted[known].mean(), np.nan if known.all() else accepted[~known].mean()
            found.append([*(model.recognize(x).accepted.mean() for x in things.values()), *rates])
        shares = *np.max(found, 0)[: len(things)], *np.mean(found, 0)[len(things) :]
        rows.append([n_people, n_each, *("" if np.isnan(s) else percent(s, 1) for s in shares)])
    header = "People", "Photographs each", *things, "Enrolled rejected", "Strangers accepted"
    yield Table("junk", header, rows)


def calibration(setting: Setting) -> Iterator[Table]:
    rows = []
    for name, data in other_galleries(setting, 0):
        model = fit(data, setting, "exact")
        beliefs, rejected = model.predict_proba(data.test), ~model.recognize(data.test).accepted
        sure, right = beliefs.max(1), model.classes_[beliefs.argmax(1)] == data.test_labels
        tenths = np.array_split(sure.argsort(), 10)
        error = sum(abs(sure[part].sum() - right[part].sum()) for part in tenths) / len(sure)
        loss = log_loss(data.test_labels, beliefs, labels=model.classes_)
        shares = (
            percent(share, 1) for share in (rejected.mean(), right.mean(), sure.mean(), error)
        )
        rows.append([name, *shares, f"{loss:.2f}"])
    header = "Gallery", "Enrolled rejected", "Accuracy", "Mean top probability", "Calibration error"
    yield Table("src-calibration", [*header, "Log loss"], rows)
