"""Hold a learned coder to the exact one: find the margin above which its answers can stand."""

from typing import NamedTuple

import torch
from torch import Tensor

from lista.estimators.src.recognizer import Recognizer, Referral, margins
from lista.training.splits import originals

MIN_QUERIES = 100  # with fewer, a network that differed on one query in 100 could easily pass
RISK = 0.0025  # the share of new queries that may get another class than the teacher's
UNSEEN = 0.01  # a margin lower than this share of the held-out ones has hardly been tried
HEADROOM = 1.25  # on a margin that few queries vouch for
MAX_TEACHER_SHARE = 0.75  # beyond it the network saves no time
# Relative. Codes further off owe their margins and SCI to accidents of the gallery, such as the
# sizes of its classes, so that what holds for a fold need not hold for the whole.
MAX_CODE_ERROR = 0.5


class Trial(NamedTuple):
    """A recognizer like the real one, and rows that neither its gallery nor its features saw."""

    recognizer: Recognizer
    rows: Tensor


def find_referral(trials: list[Trial]) -> Referral:
    """Which queries go to the teacher, so that about RISK of the rest could get another class.

    A held-out query counts against the network if the teacher gives its class under half the
    margin, so near misses count too. A new query is as likely as each of the n to have any rank:
    if k of them count above some margin, the chance that it does is at most (k + 1) / (n + 1).
    """
    if sum(len(set(originals(trial.rows))) for trial in trials) < MIN_QUERIES:
        return Referral.everything()
    found, differs, error, size = [], [], 0.0, 0.0
    for recognizer, rows in trials:
        learned, exact = recognizer.examine(rows), recognizer.exact().examine(rows)
        found.append(margins(learned))
        differs.append(margins(exact, learned.residuals.argmin(1)) < found[-1] / 2)
        error += float((learned.codes - exact.codes).square().sum())
        size += float(exact.codes.square().sum())
    if not error < MAX_CODE_ERROR * size:
        return Referral.everything()
    margin = torch.cat(found)
    wrong = margin[torch.cat(differs)].sort(descending=True).values.tolist()
    allowed = int(RISK * (len(margin) + 1)) - 1
    bar = [*wrong, 0.0][min(max(allowed, 0), len(wrong))] * (HEADROOM if allowed < 0 else 1)
    bar = max(bar, float(margin.quantile(UNSEEN)) / HEADROOM)
    share = float((margin <= bar).double().mean())
    return Referral(bar, share) if share <= MAX_TEACHER_SHARE else Referral.everything()
