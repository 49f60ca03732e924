"""Read what a user gives to train on: arrays, pairs, a `DataLoader` or a generator."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from lista._core import checks
from lista._core.conversion import Rows, to_tensor
from lista._core.errors import InputError

REMEMBERED = 2**24  # entries of an iterator's last batches


class Part(NamedTuple):
    signals: Rows
    targets: Rows | None


def _is_array(value: object) -> bool:
    return hasattr(value, "shape") or hasattr(value, "__array__")


def _is_tuple_of_arrays(value: object) -> bool:
    return isinstance(value, tuple | list) and bool(value) and _is_array(value[0])


def is_stream(x: Any) -> bool:
    """Whether it gives batches. A list may; a tuple of arrays is one pair."""
    if isinstance(x, list) and x:
        first = x[0][0] if _is_tuple_of_arrays(x[0]) else x[0]
        return getattr(first, "ndim", 0) == 2
    if isinstance(x, Iterable):
        return not (isinstance(x, Sequence) or _is_array(x) or isinstance(x, dict))
    return isinstance(x, torch.utils.data.Dataset)


def _paired(signals: Rows, targets: Rows | None, name: str) -> Part:
    if targets is not None and tuple(targets.shape[:1]) != (len(signals),):
        shape = tuple(targets.shape)
        raise InputError(f"{name} has {len(signals)} rows, but its codes have the shape {shape}")
    return Part(signals, targets)


def as_part(x: Any, codes: Any, name: str) -> Part:
    """From signals and perhaps their codes, or from both as a tuple in `x`."""
    if codes is None and isinstance(x, tuple) and len(x) == 2 and getattr(x[0], "ndim", 0) == 2:
        x, codes = x
    targets = None if codes is None else checks.as_real(codes, "codes")
    return _paired(checks.as_matrix(x, name), targets, name)


class Batches:
    """A stream's batches, round after round.

    An iterator cannot start again, so if it ends, its last batches are gone through again.
    """

    def __init__(self, source: Any, name: str, default_size: int) -> None:
        self.name, self.default_size, self.first_round = name, default_size, True
        self._parts = self._rounds(source)
        if (first := next(self._parts)) is None:
            raise InputError(f"{name} gave no batch; a generator can be gone through only once")
        self._parts = itertools.chain([first], self._parts)

    def _rounds(self, source: Any) -> Iterator[Part | None]:
        """With None after each round."""
        recent: deque[Part] = deque()
        entries, once = 0, isinstance(source, Iterator)
        for number in itertools.count():
            count = 0
            for part in map(self._read, source):
                if len(part.signals):
                    count += 1
                    if once or number == 0:  # an iterable, too, may be empty the second time
                        recent.append(part)
                        entries += _entries(part)
                    while entries > REMEMBERED and len(recent) > 1:
                        entries -= _entries(recent.popleft())
                    yield part
            if once or not count:
                break
            yield None
        yield None
        yield from itertools.cycle(recent)

    def _read(self, item: Any) -> Part:
        given = list(item) if _is_tuple_of_arrays(item) else [item]
        if len(given) > 2 or isinstance(item, dict):
            raise InputError(f"{self.name} must give signals, or pairs of signals and codes")
        # Copied, since a generator may fill the same array again.
        parts = [
            to_tensor(checks.as_real(part, f"a batch of {self.name}")).clone() for part in given
        ]
        if single := parts[0].ndim == 1:
            parts = [part[None] for part in parts]
        if parts[0].ndim != 2:
            shape = tuple(parts[0].shape)
            raise InputError(f"a batch of {self.name} must be (n_samples, n_features), not {shape}")
        form = [tuple(part.shape[1:]) for part in parts]
        if not hasattr(self, "form") and len(parts[0]):
            self.form, self.size = form, self.default_size if single else len(parts[0])
        if form != getattr(self, "form", form):
            raise InputError(f"rows of {self.name} had the shapes {self.form}, and then {form}")
        return _paired(parts[0], parts[1] if parts[1:] else None, f"a batch of {self.name}")

    def take(self, n_rows: float, one_round: bool = False) -> Part:
        """The next batches, joined, up to the one that makes `n_rows`."""
        parts: list[Any] = []
        while n_rows > 0:
            if (part := next(self._parts)) is not None:
                parts.append(part)
                n_rows -= len(part.signals)
            else:
                self.first_round = False
                if one_round:
                    break
        signals, targets = zip(*parts, strict=True)
        return Part(torch.cat(signals), None if targets[0] is None else torch.cat(targets))


def _entries(part: Any) -> int:
    return sum(rows.numel() for rows in part if rows is not None)
