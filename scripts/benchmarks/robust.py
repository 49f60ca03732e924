"""Robust SRC under the paper's two kinds of damage, with one fitted classifier for all."""

from collections.abc import Iterator

import numpy as np
import torch

import lista
from lista.data.yale import by_lighting
from lista.estimators.src.corruption import corrupt_pixels, occlude
from scripts.benchmarks import peers
from scripts.benchmarks.tables import Table, duration, percent, ratio
from scripts.benchmarks.timing import best, once
from scripts.benchmarks.workloads import FACE_SIZE, Setting, faces, photographs, unit

DRAWS, PLAIN_STEPS = range(5), 300
PAPER = {
    "Random pixels": {0: 100, 50: 100, 70: 90.7, 80: 37.5, 90: 7.1},
    "A block": {30: 98.5, 40: 90.3, 50: 65.3},
}
COLUMNS = "Learned", "Untrained", "Learned, first draw", "Exact, first draw", "CRC, first draw"


def robust(setting: Setting) -> Iterator[Table]:
    dataset = by_lighting(faces(setting))
    images, held_out = dataset.signals.reshape(-1, *FACE_SIZE), np.asarray(dataset.held_out)
    labels = np.asarray(dataset.labels)
    train, test, truth = (images[~held_out], labels[~held_out]), images[held_out], labels[held_out]
    atoms, pictures = (
        unit(dataset.signals[~held_out]),
        [f.read() for f in photographs(setting, "val")],
    )
    learned, untrained = (
        lista.SRC("learned", robust=True, steps=steps, device=str(setting.device))
        .fit(*train)
        .with_network_alone()
        for steps in (None, 0)
    )
    exact, exact_seconds = learned.with_exact_coder(), []

    def damaged(kind: str, level: int, draw: int) -> np.ndarray:
        generator = np.random.default_rng([draw, level])
        if kind == "A block":
            return occlude(test, level / 100, pictures, generator)
        return corrupt_pixels(test, level / 100, generator)

    rows = []
    for kind, level in ((name, level) for name in PAPER for level in PAPER[name]):
        draws = [damaged(kind, level, draw) for draw in DRAWS[: None if level else 1]]
        ours, plain = ([m.score(x, truth) for x in draws] for m in (learned, untrained))
        seconds, converged = once(exact.score, draws[0], truth)
        exact_seconds.append(seconds / len(test))
        crc = peers.crc(draws[0].reshape(len(test), -1), atoms, train[1])
        scores = np.mean(ours), np.mean(plain), ours[0], converged, (crc == truth).mean()
        rows.append([f"{kind}, {level}%", *(percent(s, 1) for s in scores), PAPER[kind][level]])
    yield Table("robust", ["Damage", *COLUMNS, "Paper"], rows)

    queries = damaged("Random pixels", 70, 0)[:128]
    pair = (torch.tensor(p, device=setting.device) for p in (unit(queries.reshape(128, -1)), atoms))
    peer = best(peers.plain_robust_admm, *pair, PLAIN_STEPS).seconds / len(queries)
    times = {
        "`learned`, its network alone": best(learned.predict, queries).seconds / 128,
        "`exact`, mean over the levels": float(np.mean(exact_seconds)),
        f"{PLAIN_STEPS} plain batched ADMM steps": peer,
    }
    rows = [[name, duration(seconds), ratio(peer / seconds)] for name, seconds in times.items()]
    yield Table("robust-speed", ["Coder", "A query", "Over plain ADMM"], rows)
