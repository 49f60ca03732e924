"""The top of a text table: its delimiter, title lines, header and decimal mark."""

import csv
import itertools
import re
from collections import Counter
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from lista._core import checks
from lista._core.errors import InputError
from lista._core.images import Layout
from lista.data.columns import LABEL_NAMES
from lista.data.dataset import Reading

DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
BLANK = " \t\xa0\x1a\ufeff"
SAMPLE_CHARACTERS, SAMPLE_LINES = 2**17, 20

# Wide on purpose: a number in a form that cannot be read must fail, not pass for text.
is_number = re.compile(
    r"[-+−(=<>$€£\"'\s]*(\d[\d\s.,'’]*|[.,]\d+)([eEdD][-+]?\d+)?[-%)$€£\"'\s]*|[-+]?[iI]nf"
).fullmatch
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_COMMENT = re.compile(r"\ufeff?[#%@](?![\dN])")  # but not #1 or #N/A


class Head(NamedTuple):
    delimiter: str
    start: int  # lines before the first row of data
    header: bool
    names: list[str]
    cells: list[list[str]]  # each column's first cells, other than the missing ones
    widest: int  # cells in a line, with the empty ones at its end


def _split(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """The records that are not blank, by the number of lines before them."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader, records, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), {}, 0
    with suppress(csv.Error):  # under the wrong delimiter, a long line is one oversized cell
        for cells in reader:
            if any(cells := [cell.strip(BLANK) for cell in cells]):
                records[start] = cells
            start = reader.line_num
    return records


def _delimiter(lines: list[str]) -> str:
    """The first that gives rows of numbers. Commas come late, since numbers may hold them."""
    lines = [line for line in lines if not _COMMENT.match(line)] or lines
    widths, text = {}, "".join(lines).replace("\t", "\t ")
    for mark in (mark for mark in DELIMITERS.values() if mark in text):
        rows = _split(lines, mark).values()
        found = [len(cells) for cells in rows if len(cells) > 1 and any(map(is_number, cells))]
        if 2 * len(found) >= min(len(rows), 10) > 0:
            widths[mark] = set(found)
    if not widths:
        raise InputError("there is no table of numbers here with two columns or more")
    if len(widths.get("\t", ())) > 1 and len(widths.get(" ", ())) == 1:  # aligned with tabs
        return " "
    return next(iter(widths))


def _is_axis(rows: list[list[str]]) -> bool:
    """Whether the first row's numbers run like wavelengths or times, unlike the rows below."""
    with suppress(ValueError):
        cells = [[c.replace(",", ".") if is_number(c) else "nan" for c in row] for row in rows]
        top, *below = np.array(cells, float)
        low, high = np.fmin.reduce(below), np.fmax.reduce(below)
        outside = (np.maximum(low - top, top - high) > high - low).mean() * (len(below) > 3)
        # Nearly all steps go one way: the wavelengths of two detectors may overlap.
        runs = np.abs(np.sign(np.diff([top, *below])).mean(1)) > 0.9
        regular = len(top) > 9 or (len(top) > 3 and np.allclose(np.diff(top, 2), 0))
        return bool(
            outside > 0.9 or (runs[0] and (outside > 0.5 or (regular and runs[1:].mean() < 0.1)))
        )
    return False


def _is_header(rows: list[list[str]], lenient: bool) -> bool | None:
    """None if the first row could be either."""
    first, below = rows[0], list(zip(*(rows[1:] or rows), strict=True))
    numeric = [i for i, cells in enumerate(below) if any(map(is_number, cells))]
    top = [first[i] for i in numeric if first[i] not in MISSING]
    named = any(a.lower() in LABEL_NAMES and a not in b for a, b in zip(first, below, strict=True))
    if named or not numeric or (top and not any(map(is_number, top))):
        return True
    if top and top in ([str(i + start) for i in range(len(top))] for start in (0, 1)):
        return None if first[0] else True  # as pandas writes it, over its index
    if not all(map(is_number, top)):
        return None
    body = [[row[i] for i in numeric if first[i] not in MISSING] for row in rows]
    return None if not lenient and len(top) > 1 and _is_axis(body) else False


def read_head(file: IO[str], reading: Reading, layout: Layout | None) -> Head:
    """Look at the first lines of an open table. `layout` is a model's."""
    skip = checks.count(reading.skip or 0, "data.skip", 0)
    lines = ["" for _ in itertools.islice(file, skip)] + file.readlines(SAMPLE_CHARACTERS)
    lines += itertools.islice(file, SAMPLE_LINES)
    named = reading.delimiter and checks.choice(reading.delimiter, "data.delimiter", DELIMITERS)
    records = _split(lines, delimiter := DELIMITERS[named] if named else _delimiter(lines))
    plain = [cells for cells in records.values() if not _COMMENT.match(cells[0])]
    counts = Counter(map(len, plain or records.values()))
    count, comment = max(counts, key=lambda n: (counts[n], n), default=0), []
    for line, cells in list(records.items())[:-1]:
        full, numbers = len(cells) == count, any(map(is_number, cells))
        if _COMMENT.match(cells[0]) and not (full and numbers and re.match(r".\S", cells[0])):
            comment = cells
        elif numbers or 2 * max(i + 1 for i, cell in enumerate(cells) if cell) > count:
            break
        del records[line]
    if not records:
        raise InputError("there are no rows of numbers")
    starts, first = list(records), next(iter(records.values()))
    count = max(count, len(first))
    rows = [(cells + [""] * count)[:count] for cells in records.values()]

    known, answers = set((layout or {}).get("columns", ())), (layout or {}).get("reading")
    verdict = _is_header(rows, lenient=layout is not None and answers is None)
    words = [re.sub(r"^[#%@]\s*", "", cell) for cell in comment[:1]] + comment[1:]
    words = words[1:] if delimiter == " " and words[:1] == [""] else words
    expected = known <= set(first) or (skip and (answers or {}).get("skip"))  # or it was skipped
    header = True if known and expected else verdict
    header = header if reading.header is None else reading.header
    if header is None and (header := (answers or {}).get("header")) is not False:
        raise InputError(
            f"the first row ({', '.join(first[:4])}, ...) could be a header or data: "
            "pass data.header=true or data.header=false, or data.skip=N to pass over N lines"
        )
    if verdict is False and len(words) == count and reading.header is not False:
        header, names, written = True, words, comment  # as numpy.savetxt writes it
    else:
        names = written = first if header else []
        rows, starts = rows[header:], starts[header:]
    if not rows:
        raise InputError("there are no rows of numbers")
    columns = [[cell for cell in cells if cell not in MISSING] for cells in zip(*rows, strict=True)]
    keys = {cell for cell in columns[0] if cell.isdecimal() or not is_number(cell)}
    if len(names) == count - 1 and len(keys) == len(rows) and columns[-1]:
        names = ["", *names]  # R writes nothing over its row names
    if known and answers is None and not known <= set(names):
        names = written[:count]  # older models hold the header as it was written
    names = names + [str(i) for i in range(len(names), count)]
    return Head(delimiter, starts[0], header, names, columns, max(map(len, records.values())))


def decimal_mark(head: Head, columns: list[int], given: str | None, trained: str | None) -> str:
    """Either "point" or "comma". `trained` is a model's, for numbers that leave it open."""
    if given is not None:
        return checks.choice(given, "data.decimal", ("point", "comma"))
    commas, points = ([c for i in columns for c in head.cells[i] if mark in c] for mark in ",.")
    doubtful = commas or (points if head.delimiter == ";" else [])
    if doubtful and all(_THOUSANDS.fullmatch(cell) for cell in doubtful):
        if trained is not None:
            return trained
        raise InputError(
            f"{doubtful[0]} could have a decimal mark or a thousands mark: save it "
            "without thousands marks, or pass data.decimal=comma or data.decimal=point"
        )
    return "comma" if commas and not points else "point"
