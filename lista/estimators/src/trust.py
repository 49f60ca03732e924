"""Hold a learned coder to the exact one: find the margins above which its answers can stand."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lista.encoders import Encoder
from lista.estimators.src.recognizer import CoderFor, Evidence, Exit, Recognizer, Referral, margins
from lista.training.splits import originals

MIN_QUERIES = 100  # with fewer, a network that differed on one query in 100 could easily pass
RISK = 0.0025  # the share of new queries that may get another class than the teacher's
# A margin has hardly been tried until this share of the held-out ones, or this many, are under it.
TRIED_SHARE, TRIED = 0.01, 3
HEADROOM = 1.25  # on a margin that few queries vouch for
MAX_TEACHER_SHARE = 0.75  # beyond it the network saves no time
# Relative. Codes further off owe their margins and SCI to accidents of the gallery, such as the
# sizes of its classes, so that what holds for a fold need not hold for the whole.
MAX_CODE_ERROR = 0.5
NEAR_MISS, EARLY_NEAR_MISS = 1 / 2, 1 / 8  # sparser codes have wider margins than the teacher's
EXIT_DEPTHS = (0, 1, 3)
OVERHEAD, TEACHER_COST = 2, 100  # in layers: of a network besides its depth, and of a hard query


class Trial(NamedTuple):
    """A recognizer like the real one, and rows that neither its gallery nor its features saw."""

    recognizer: Recognizer
    rows: Tensor


def _bar(
    found: list[Evidence], exact: list[Evidence], allowed: int, near: float
) -> tuple[float, Tensor]:
    """The margin that only `allowed` queries pass wrongly, or 1; and the queries' margins.

    A held-out query counts against a coder if the teacher gives its class under `near` times the
    margin, so near misses count too. A new query is as likely as each of the n to have any rank: if
    k of them count above some margin, the chance that it does is at most (k + 1) / (n + 1).
    """
    pairs, margin = (
        list(zip(found, exact, strict=True)),
        torch.cat([margins(part) for part in found]),
    )
    error = sum((ours.codes - theirs.codes).square().sum() for ours, theirs in pairs)
    if not error < MAX_CODE_ERROR * sum(theirs.codes.square().sum() for theirs in exact):
        return 1.0, margin
    granted = torch.cat([margins(theirs, ours.residuals.argmin(1)) for ours, theirs in pairs])
    wrong = margin[granted < near * margin].sort(descending=True).values.tolist()
    bar = [*wrong, 0.0][min(max(allowed, 0), len(wrong))] * (HEADROOM if allowed < 0 else 1)
    return max(
        bar, float(margin.quantile(min(TRIED_SHARE, TRIED / len(margin)))) / HEADROOM
    ), margin


def _stops(
    found: Callable[[int | None], list[Evidence]], exact: list[Evidence], full: int
) -> tuple[float, Referral]:
    """What a query costs, in layers, and where it may stop. `found` codes up to a depth."""
    allowed = int(RISK * (sum(len(part.codes) for part in exact) + 1)) - 1
    bar, margin = _bar(found(None), exact, allowed, NEAR_MISS)
    if (doubtful := margin <= bar).double().mean() > MAX_TEACHER_SHARE:
        return math.inf, Referral.everything()
    cost, exits, left = 0.0, [], torch.ones_like(doubtful)
    # No wrong query may pass an exit, and yet each adds 1 / (n + 1) to the risk: n must be large.
    for depth in (depth for depth in EXIT_DEPTHS if depth < full and allowed >= 0):
        early, margin = _bar(found(depth), exact, -1, EARLY_NEAR_MISS)
        if (left & (margin > early)).sum() * (full + OVERHEAD) > left.sum() * (depth + OVERHEAD):
            exits.append(Exit(depth, early))
            cost += float(left.double().mean()) * (depth + OVERHEAD)
            left &= margin <= early
    share = float((left & doubtful).double().mean())
    cost += float(left.double().mean()) * (full + OVERHEAD) + share * TEACHER_COST
    return cost, Referral(bar, share, tuple(exits))


def find_referral(trials: list[Trial], candidates: list[CoderFor]) -> tuple[CoderFor, Referral]:
    """The quickest coder, and where queries may stop for about RISK to differ from the teacher."""
    if sum(len(set(originals(trial.rows))) for trial in trials) < MIN_QUERIES:
        return candidates[0], Referral.everything()
    signals, exact = [twin.signals(rows) for twin, rows in trials], list[Evidence]()
    results = []
    for coder_for in candidates:
        twins = [Recognizer(t.preprocessing, t.gallery, coder_for(t.gallery)) for t, _ in trials]
        exact = exact or list(map(Recognizer.by_teacher, twins, signals))
        full = coder.depth if isinstance(coder := twins[0].coder, Encoder) else 0
        results.append(_stops(functools.partial(_code, twins, signals), exact, full))
    best = min(range(len(results)), key=lambda number: results[number][0])
    return candidates[best], results[best][1]


def _code(twins: list[Recognizer], signals: list[Tensor], depth: int | None) -> list[Evidence]:
    return [twin.code(part, depth) for twin, part in zip(twins, signals, strict=True)]
