"""What becomes of each column of a table or matrix. A column in doubt is asked about."""

import itertools
import re
from typing import Any, NoReturn

import numpy as np

from lista._core.errors import InputError
from lista._core.images import Layout
from lista.data.dataset import Dataset, Reading

VALUES, LABELS = "values", "labels"
LABEL_NAMES = {"label", "labels", "class", "target", "gnd", "category"}
MIN_ROWS = 8  # fewer may rise or fall throughout by chance


def repeats(labels: np.ndarray) -> bool:
    """Whether values recur as classes do, where names and measurements do not."""
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.max() > 1 and (counts == 1).sum() <= max(2, len(counts) / 4))


def as_classes(values: np.ndarray) -> np.ndarray | None:
    """(n,) labels from text, whole numbers or (n, classes) one-hot rows; else None."""
    if values.dtype.kind in "US":
        return values.astype(str) if values.ndim == 1 else None
    if values.dtype.kind not in "fiub" or values.ndim not in (1, 2):
        return None
    if values.ndim == 2:
        one_hot = np.isin(values, (-1, 0, 1)).all() and ((values == 1).sum(1) == 1).all()
        return values.argmax(1) if one_hot else None
    if values.dtype.kind != "f":
        return values
    return values.astype(int) if (np.isfinite(values) & (values == values.round())).all() else None


def spread(signals: Any) -> np.ndarray:
    """Rows from all over the data, few enough to look at quickly."""
    count = min(len(signals), 2000, 1 + 2**20 // signals.shape[1])
    rows = np.random.default_rng(0).choice(len(signals), count, replace=False)
    return signals[np.sort(rows)].astype(float)


def _like_classes(rows: np.ndarray, i: int, few_whole: bool, table: bool) -> bool:
    """Whether a column of whole numbers may hold classes. `few_whole`: most others are not."""
    classes, counts = np.unique(rows[:, i], return_counts=True)
    evenly_spaced = len(classes) > 2 and not np.diff(classes, 2).any()
    numbered = len(classes) <= 100 and (np.ptp(classes) < 2 * len(classes) or evenly_spaced)
    # An array's pixels or counts are nearly blank, or as varied as those beside them.
    ratio = len(classes) / len(np.unique(rows[:, abs(i - 1) % rows.shape[1]]))
    odd = table or (counts.max() < 0.9 * len(rows) and not 0.5 < ratio < 2)
    return bool(len(classes) > 1 and repeats(rows[:, i]) and (few_whole or (numbered and odd)))


class Columns:
    """The fate of each column. The user's options come first, and what is settled stays."""

    def __init__(self, names: list[str], reading: Reading) -> None:
        self.names, self.reading = names, reading
        self.kept, self.dropped = self._find("keep"), self._find("drop")
        labels = [] if reading.unlabelled or reading.label_file else self._find("labels")
        if both := set(self.dropped) & {*self.kept, *labels}:
            raise InputError(f"data.drop= names column {names[both.pop()]}, which is to be used")
        self.fates = dict.fromkeys(labels, LABELS)
        self.settle(self.kept, VALUES)
        self.settle(self.dropped, "left out")

    def _find(self, option: str) -> list[int]:
        given, found, count = getattr(self.reading, option), [], len(self.names)
        for one in given if isinstance(given, list) else [] if given is None else [given]:
            if self.names.count(str(one)) == 1:
                found.append(self.names.index(str(one)))
            elif type(one) is int and -count <= one < count:
                found.append(one % count)
            else:
                raise InputError(
                    f"there is no single column {one}: give data.{option}= a number under {count} "
                    f"or one of {', '.join(self.names[:8])}{', ...' * (count > 8)}"
                )
        return found

    def settle(self, columns: Any, fate: str) -> None:
        for column in columns:
            self.fates.setdefault(column, fate)

    def having(self, fate: str | None) -> list[int]:
        return [i for i in range(len(self.names)) if self.fates.get(i) == fate]

    def option(self, name: str, column: int) -> str:
        """The words that add a column to an option, such as data.drop=[id,3]."""

        def word(i: int) -> str:
            if re.fullmatch(r"[A-Za-z]\w*|[1-9]\d*|0", self.names[i], re.ASCII):
                return self.names[i] if self.names.count(self.names[i]) == 1 else str(i)
            return str(i - len(self.names) * (str(i) in self.names))

        earlier = {"drop": self.dropped, "keep": self.kept}.get(name, [])
        words = ",".join(map(word, [*earlier, column]))
        return f"data.{name}=[{words}]" if earlier else f"data.{name}={words}"

    def ask(self, column: int, why: str, *options: str) -> NoReturn:
        answers = " or ".join(o if "=" in o else self.option(o, column) for o in options)
        raise InputError(f"column {self.names[column]} {why}: pass {answers}")

    def question(self, signals: Any, labelled: bool, table: bool) -> None:
        """Ask about values that look like classes, or like counters, group numbers or keys."""
        rows, used = spread(signals), self.having(VALUES)
        whole, steps = (rows == rows.round()).all(0), np.diff(rows, axis=0)
        ordered = np.logical_or((steps > 0).all(0), (steps < 0).all(0))
        few_whole, size = whole.mean() <= 0.5, np.abs(rows).max(0)
        edges = {0, len(used) - 1, *(np.flatnonzero(whole) if whole.sum() == 1 else ())}
        suspects = {*edges, *np.flatnonzero(whole & steps.any(0) & (few_whole | ordered))}
        for i in sorted(suspects, reverse=True):
            if used[i] in self.kept or len(rows) < 4:
                continue
            share = len(distinct := np.unique(rows[:, i])) / len(rows)
            groups = whole[i] and few_whole and len(distinct) > 2 and (steps[:, i] >= 0).all()
            wanted = not labelled and self.reading.labels is None and (i in edges or groups)
            if wanted and whole[i] and _like_classes(rows, i, few_whole, table):
                others = [self.option("labels", j) for j in self.having(LABELS)]
                options = "labels", "drop", *(others or ["data.labels=none"])
                self.ask(used[i], "may hold class numbers", *options)
            counts = ordered[i] and ordered.mean() <= 0.5 and (whole[i] or (table and i == 0))
            # Past the first column, keys are told from measurements only in many unnamed rows.
            unnamed = table and self.names[used[i]] == str(used[i]) and len(rows) >= 30
            keys = whole[i] and (share > 0.9 if i == 0 else unnamed and share == 1)
            apart = few_whole or np.median(distinct) > 100 * np.delete(size, i).max(initial=0)
            ids = counts or (keys and apart) or (groups and not self.reading.unlabelled)
            if ids and (len(rows) >= MIN_ROWS or (steps[:, i] == 1).all()):
                self.ask(used[i], "may number the rows, not measure them", "drop", "keep")

    def repeat(self, layout: Layout) -> None:
        """Use the columns that a model was trained on, if there are as many as there were."""
        if layout.get("n_columns") == len(self.names):
            self.settle(layout["left_out"], "left out, as in training")
            self.settle(self.having(None), VALUES)

    def record(self, dataset: Dataset, noun: str = "Column") -> None:
        """Add the fates to the data set's layout and notes."""
        count = len(self.names)
        dataset.layout["n_columns"] = count
        dataset.layout["left_out"] = [i for i in range(count) if self.fates[i] != VALUES]
        for fate, group in itertools.groupby(range(count), self.fates.get):
            run = [self.names[i] or f"{i} (unnamed)" for i in group]
            named = f"{run[0]} to {run[-1]} ({len(run):,})" if len(run) > 4 else ", ".join(run)
            dataset.notes.append(f"{noun}{'s' * (len(run) > 1)} {named}: {fate}")
