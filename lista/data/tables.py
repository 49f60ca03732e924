"""Text tables, parsed by pandas a chunk at a time."""

import io
import itertools
import os
import re
import unicodedata
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np

from lista._core.errors import InputError
from lista._core.images import Layout
from lista.data.columns import LABEL_NAMES, LABELS, VALUES, Columns, as_classes, repeats
from lista.data.dataset import Dataset, Reading
from lista.data.disk import spool
from lista.data.table_head import BLANK, MISSING, Head, decimal_mark, is_number, read_head

EXTENSIONS = {".csv", ".tsv", ".tab", ".txt", ".data", ".dat"}
BLOCK_CHARACTERS = 2**23
EMPTY, TEXT = "left out, being empty", "left out, being text"
_TRUTH = {"true": 1.0, "false": 0.0}


def _settle(columns: Columns, head: Head, layout: Layout, width: int | None) -> list[int]:
    """Give each column its fate, and return those of the values in order."""
    names, cells, known = head.names, head.cells, layout.get("columns", [])
    if head.header and known and len(set(known)) == len(known):
        if odd := [name for name in known if names.count(name) != 1]:
            raise InputError(f"the model needs one column {odd[0]}, and there is none or several")
        columns.settle(order := [names.index(name) for name in known], VALUES)
        columns.settle(columns.having(None), "left out, as the model does not take it")
        return [i for i in dict.fromkeys(order + columns.kept) if columns.fates[i] == VALUES]
    if names[0].lower() in ("", "unnamed: 0", "id", "index"):
        columns.settle([0], "left out, being an index")
    if width is not None and "reading" not in layout:  # nothing to go by but the width
        numbers, height = [sum(map(bool, map(is_number, c))) for c in cells], max(map(len, cells))
        fit = [i for i in columns.having(None) if 2 * numbers[i] > height]
        if len(fit) + len(columns.kept) == width:
            columns.settle(fit, VALUES)
            columns.settle(columns.having(None), "left out, not being numbers")
    free = columns.having(None)
    truth = [i for i in free if cells[i] and all(cell.lower() in _TRUTH for cell in cells[i])]
    text = [i for i in free if cells[i] and i not in truth and not any(map(is_number, cells[i]))]
    named = [i for i in free if cells[i] and names[i].lower() in LABEL_NAMES]
    if sum(bool(cells[i]) and i not in text + named for i in free) + len(columns.kept) != width:
        columns.repeat(layout)
    columns.settle([i for i in free if not cells[i]], EMPTY)
    ids = [i for i in free if re.search(r"(?i:(^|[\W_])id)$|[a-z]I[Dd]$", names[i])]
    ids = [i for i in ids if cells[i] and all(map(str.isdecimal, cells[i]))]
    if width is None and columns.reading.labels is None:
        if len(found := named or text) > 1:
            options = [columns.option("labels", i) for i in found[:8]]
            columns.ask(found[0], "or another could hold the labels", *options, "data.labels=none")
        for i in () if found else ids:
            if len(set(cells[i])) < len(cells[i]):
                columns.ask(i, "may hold class numbers", "labels", "drop", "keep")
        columns.settle(found, LABELS)
    columns.settle(ids, "left out, being ids")
    columns.settle(named, "left out, being labels")
    columns.settle(text, TEXT)
    columns.settle(free, VALUES)
    return columns.having(VALUES)


def _number(cell: Any, mark: str) -> float:
    """NaN for a missing cell, and infinity for one that is no number."""
    if not isinstance(cell, str):
        return float(cell)
    if (cell := cell.strip(BLANK)) in MISSING:
        return np.nan
    try:
        return float(cell.replace(".", "?").replace(",", ".") if mark == "comma" else cell)
    except ValueError:
        return _TRUTH.get(cell.lower(), np.inf)


def _blocks(file: IO[str], start: int, size: int) -> Iterator[bytes]:
    """The text below `start` lines, cut at line ends that are outside quotes."""
    file.seek(0)
    for _ in range(start):
        file.readline()
    # Small pieces are decoded in the processor's cache, which is three times as quick.
    while first := file.read(2**16):
        pieces = [first.encode(), *(file.read(2**16).encode() for _ in range(size // 2**16))]
        pieces.append(file.readline().encode())
        if sum(piece.count(b'"') for piece in pieces if b'"' in piece) % 2:
            for line in itertools.islice(iter(file.readline, ""), 100):  # the quote may be a stray
                pieces.append(line.encode())
                if line.count('"') % 2:
                    break
        yield b"".join(pieces)


def _frames(file: IO[str], head: Head, columns: Columns, mark: str) -> Iterator[Any]:
    """Each block as a data frame, indexed by line number. A few are parsed at once."""
    import pandas as pd

    count, total = len(head.names), max(head.widest, len(head.names)) + 1

    def parse(block: bytes) -> Any:
        return pd.read_csv(
            io.BytesIO(block),
            sep=r"\s+" if head.delimiter == " " else head.delimiter,
            names=range(total),  # with a spare, since pandas may cut a long line short
            index_col=False,
            converters=dict.fromkeys(columns.having(LABELS), str),
            decimal="," if mark == "comma" else ".",
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=b" " in block,
            skip_blank_lines=False,
        )

    # Each block costs pandas some time a column, so a wide table gets larger ones.
    blocks = _blocks(file, head.start, BLOCK_CHARACTERS * min(4, 1 + count // 512))
    first = head.start + 1
    with ThreadPoolExecutor(workers := min(4, os.cpu_count() or 1)) as pool:
        waiting = deque(pool.submit(parse, block) for block in itertools.islice(blocks, workers))
        while waiting:
            waiting.extend(pool.submit(parse, block) for block in itertools.islice(blocks, 1))
            try:
                frame = waiting.popleft().result()
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                why = f"the table is damaged, counting from line {first}: {str(error).strip()}"
                raise InputError(why) from None
            frame.index += first
            first += len(frame)
            yield frame


def _check_unused(frame: Any, columns: Columns) -> None:
    """What the first lines showed to be empty, or text, must stay so."""
    count = len(columns.names)
    for i in [*range(count, frame.shape[1]), *columns.having(EMPTY), *columns.having(TEXT)]:
        fate = columns.fates.get(i)
        for line, cell in frame[i].dropna().drop_duplicates().astype(str).items():
            if fate is None and cell.strip(BLANK):
                raise InputError(
                    f"line {line}: {i + 1} cells, where the table has {count}: mend the line, "
                    "or pass data.delimiter= if the columns are split wrongly"
                )
            if fate == EMPTY and cell.strip(BLANK) not in MISSING:
                columns.ask(i, f"is empty at first, but not in line {line}", "drop", "keep")
            if fate == TEXT and is_number(cell):
                columns.ask(i, f"is text at first, but not in line {line}", "drop", "keep")


def _parse(frame: Any, columns: Columns, used: list[int], mark: str) -> tuple[Any, np.ndarray]:
    """A chunk's values and label cells. Incomplete rows hold NaN, if they are to be dropped."""
    numbers, labels = frame[used], columns.having(LABELS)
    for i in [i for i, dtype in numbers.dtypes.items() if dtype.kind == "O"]:
        numbers[i] = [_number(cell, mark) for cell in frame[i].tolist()]
    values = numbers.to_numpy(float)
    tags, tagged = np.empty((len(frame), 0), str), np.ones(len(frame), bool)
    for i in labels:
        codes, cells = frame[i].factorize()
        words = [unicodedata.normalize("NFC", word.strip(BLANK)) for word in cells]
        classes = np.array([*words, ""])  # an absent cell has the code -1
        tags = np.c_[tags, classes[codes]]
        tagged &= ~np.isin(classes, [""] if i in columns.kept else MISSING)[codes]
    if np.isfinite(values).all() and tagged.all():
        return values, tags
    for row, place in np.argwhere(np.isinf(values)):
        cell, line = str(frame[used[place]].iloc[row])[:40], frame.index[row]
        other = "data.decimal=" + ("point" if mark == "comma" else "comma")
        options = [other] * bool(re.search(r"\d[.,]\d", cell)) + [f"data.skip={line}"] * (line < 30)
        why = f"has {cell!r} in line {line}, which is no plain, finite number with a decimal {mark}"
        columns.ask(used[place], why, "drop", "labels", *options)
    blank = np.isnan(values).all(1)
    unread = frame[blank].to_numpy(object, na_value="").astype(str)
    blank[blank] = (np.char.strip(unread, BLANK) == "").all(1)
    if columns.reading.incomplete != "drop":
        for row, place in np.argwhere(np.isnan(values) & ~blank[:, None]):
            why = f"lacks a value in line {frame.index[row]}"
            columns.ask(used[place], why, "data.incomplete=drop", "drop")
        for row in np.flatnonzero(~tagged & ~blank):
            why, options = f"lacks a value in line {frame.index[row]}", ["data.incomplete=drop"]
            if all(tags[row]):
                why += f", unless {tags[row, 0]} is a class"
                options += [" ".join(columns.option(o, labels[0]) for o in ("labels", "keep"))]
            columns.ask(labels[0], why, *options)
    return np.where(tagged[:, None], values, np.nan)[~blank], tags[~blank]


def _labels(columns: Columns, tags: np.ndarray, mark: str) -> np.ndarray:
    """One for each row of label cells. Spellings of one whole number are one class."""
    column, given = columns.having(LABELS)[0], columns.reading.labels is not None
    words, places = np.unique(tags, return_inverse=True)
    numbers = np.array([_number(word, mark) for word in words.tolist()])
    if tags.shape[1] > 1:
        complete = ~np.isnan(hot := numbers[places]).any(1)
        if as_classes(hot[complete]) is None:
            raise InputError("the columns of data.labels= must be one-hot: a single 1 in each row")
        return np.array(columns.names)[columns.having(LABELS)][hot.argmax(1)]
    name, finite = columns.names[column].lower(), numbers[np.isfinite(numbers)]
    dated = name not in LABEL_NAMES and any(re.match(r"\W*\d", word) for word in words)
    single = name not in LABEL_NAMES - {"target"} and not repeats(places)
    if not given and (dated or single or as_classes(finite) is None):
        columns.ask(column, "may not hold classes", "labels", "drop", *["keep"] * bool(len(finite)))
    plain = [re.sub(r"^\+?(-?\d+)[.,]0*$", r"\1", word) for word in words]
    return (np.array(plain) if len(set(plain)) < len(plain) else words)[places.ravel()]


def read_table(
    path: Path, reading: Reading, layout: Layout | None, width: int | None, scratch: Path | None
) -> Dataset:
    """With a model's `layout` and `width`, columns are matched to those that it was trained on."""
    from pandas.errors import DtypeWarning, ParserWarning

    tags = []
    try:
        file = path.open(encoding=reading.encoding)
        with file, warnings.catch_warnings(action="error", category=ParserWarning):
            warnings.simplefilter("ignore", DtypeWarning)  # mixed columns are checked cell by cell
            head = read_head(file, reading, layout)
            columns = Columns(head.names, reading)
            if not (used := _settle(columns, head, layout or {}, width)):
                raise InputError("no column of numbers is left: pass data.keep= to name some")
            trained = (layout or {}).get("reading", {}).get("decimal")
            mark = decimal_mark(head, used, reading.decimal, trained)

            def parts() -> Iterator[np.ndarray]:
                for frame in _frames(file, head, columns, mark):
                    _check_unused(frame, columns)
                    values, cells = _parse(frame, columns, used, mark)
                    tags.append(cells)
                    yield values

            dataset = Dataset(spool(parts(), scratch))
    except UnicodeError as error:
        raise InputError(
            f"this is not {reading.encoding} text ({error}): save it as UTF-8, or give its "
            "encoding, as in data.encoding=cp1252 or data.encoding=utf-16"
        ) from None
    if width is None:
        if labels := columns.having(LABELS):
            dataset.labels = _labels(columns, np.concatenate(tags), mark)
        # Text that comes before the values may be a category, and the class be the last column.
        sure = [i > used[-1] or head.names[i].lower() in LABEL_NAMES for i in labels]
        columns.question(dataset.signals, any(sure), table=True)
    if head.header:
        dataset.layout["columns"] = [head.names[i] for i in used]
    if head.start > head.header:
        dataset.notes.append(f"Lines above the table: {head.start - head.header} skipped")
    columns.record(dataset)
    return dataset
