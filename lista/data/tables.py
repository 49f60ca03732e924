"""CSV and TSV as spreadsheets save them: any delimiter, title lines, blank rows, decimal commas."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lista import checks
from lista.data.dataset import Dataset, Layout, Reading
from lista.data.disk import spool
from lista.errors import InputError

EXTENSIONS = {".csv", ".tsv", ".tab", ".txt"}
LABEL_NAMES = {"label", "labels", "class", "target", "gnd", "category"}
SAMPLE_RECORDS, CHUNK_CELLS = 500, 2**17

# Wide on purpose: a number in a form that cannot be read must fail, not turn into a label.
_NUMBER_LIKE = re.compile(
    r"[-+−(=$€£\"'\s]*(\d[\d\s.,'’]*|[.,]\d+)([eE][-+]?\d+)?[-%)$€£\"\s]*|[-+]?(nan|inf)", re.I
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class _Record(NamedTuple):
    line: int
    cells: list[str]


def _records(path: Path, delimiter: str, encoding: str) -> Iterator[_Record]:
    """The records that are not blank, without their trailing empty cells."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                while cells and not cells[-1].strip(" \t\x1a"):
                    cells.pop()
                if cells:
                    yield _Record(reader.line_num, cells)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}): save it as UTF-8, or give its encoding, "
            "as in data.encoding=cp1252 or data.encoding=utf-16"
        ) from None
    except csv.Error as error:
        raise InputError(f"{path} is damaged at line {reader.line_num}: {error}") from None


def _is_number(cell: str) -> bool:
    return bool(_NUMBER_LIKE.fullmatch(cell))


def _sample(path: Path, encoding: str) -> tuple[str, list[_Record]]:
    """The delimiter, and the first records. Commas come last, since numbers may hold them."""
    for delimiter in "\t;|, ":
        sample = list(itertools.islice(_records(path, delimiter, encoding), SAMPLE_RECORDS))
        if (
            2 * sum(len(cells) > 1 and any(map(_is_number, cells)) for _, cells in sample)
            >= min(len(sample), 10)
            > 0
        ):
            return delimiter, sample
    raise InputError(f"{path} holds no table of numbers with two columns or more")


def _decimal_mark(path: Path, delimiter: str, numbers: list[str], reading: Reading) -> str:
    if reading.decimal is not None:
        return checks.choice(reading.decimal, "data.decimal", ("point", "comma"))
    commas, points = ([cell.strip() for cell in numbers if mark in cell] for mark in ",.")
    doubtful = commas or (points if delimiter == ";" else [])
    if doubtful and all(_THOUSANDS.fullmatch(cell) for cell in doubtful):
        raise InputError(
            f"{path}: {doubtful[0]} could have a decimal mark or a thousands mark: save it "
            "without thousands marks, or pass data.decimal=comma or data.decimal=point"
        )
    return "comma" if commas and not points else "point"


def _has_header(path: Path, first: list[str], numeric: list[int], reading: Reading) -> bool:
    if reading.header is not None:
        return reading.header
    cells = [first[i].strip() for i in numeric if i < len(first)]
    if any(cell.strip().lower() in LABEL_NAMES for cell in first) or not any(
        map(_is_number, cells)
    ):
        return True
    counting = [cell for cell in cells if cell]
    if counting in ([str(i + start) for i in range(len(counting))] for start in (0, 1)):
        if not first[0].strip():  # as pandas writes it, over its index
            return True
    elif all(map(_is_number, counting)):
        return False
    raise InputError(
        f"{path}: its first row ({', '.join(first[:4])}, ...) could be a header or data: "
        "pass data.header=true or data.header=false"
    )


def _label_column(
    path: Path,
    names: list[str],
    body: list[_Record],
    text: list[int],
    numeric: list[int],
    reading: Reading,
) -> int | None:
    def ask(columns: list[int], why: str) -> InputError:
        listed = " or ".join(f"data.labels={names[i]}" for i in columns[:8])
        return InputError(f"{path}: {why}: pass {listed} or data.labels=none")

    if reading.unlabelled:
        return None
    if reading.labels is not None:
        if str(reading.labels) in names:
            return names.index(str(reading.labels))
        if isinstance(reading.labels, int) and -len(names) <= reading.labels < len(names):
            return reading.labels % len(names)
        raise ask(text + numeric, f"there is no column {reading.labels}")
    found = [i for i, name in enumerate(names) if name.lower() in LABEL_NAMES] or text
    if len(found) > 1:
        raise ask(found, "several columns could be the label")
    if found:
        return found[0]
    whole = [
        i
        for i in numeric
        if all(i < len(cells) and cells[i].strip().isdecimal() for _, cells in body)
    ]
    if len(whole) == 1 and whole[0] in (numeric[0], numeric[-1]) and len(body) > 3:
        raise ask(
            whole, f"column {names[whole[0]]} alone has whole numbers, so it may be the label"
        )
    return None


def _numbers(
    path: Path, part: list[_Record], columns: list[int], width: int, mark: str
) -> np.ndarray:
    def parse(cell: str) -> float:
        if mark == "comma":
            return float(cell.replace(".", "?").replace(",", "."))
        return float(cell)

    convert, values = float if mark == "point" else parse, np.empty((len(part), len(columns)))
    for row, (line, cells) in zip(values, part, strict=True):
        if len(cells) > width:
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, where the table has {width}"
            )
        cells += [""] * (width - len(cells))
        try:
            row[:] = [convert(cells[i]) for i in columns]
            if np.isfinite(row).all():
                continue
        except ValueError:
            pass
        for i in columns:
            try:
                bad = not np.isfinite(convert(cells[i]))
            except ValueError:
                bad = True
            if bad:
                raise InputError(
                    f"{path}, line {line}, column {i + 1}: {cells[i]!r} is not a plain, finite "
                    f"number with a decimal {mark}"
                )
    return values


def read_table(
    path: Path, reading: Reading, layout: Layout | None, width: int | None, scratch: Path | None
) -> Dataset:
    """With a model's `layout` and `width`, columns are matched to those that it was trained on."""
    delimiter, sample = _sample(path, reading.encoding)
    n_columns = max(
        Counter(len(cells) for _, cells in sample).items(), key=lambda item: item[::-1]
    )[0]
    # Titles above the table are short and hold no number.
    while (
        len(sample) > 1
        and 2 * len(sample[0].cells) <= n_columns
        and not any(map(_is_number, sample[0].cells))
    ):
        del sample[0]
    n_columns = max(n_columns, len(sample[0].cells))
    body = sample[1:] or sample
    filled = [
        [cells[i] for _, cells in body if i < len(cells) and cells[i].strip()]
        for i in range(n_columns)
    ]
    numeric = [i for i, cells in enumerate(filled) if 2 * sum(map(_is_number, cells)) > len(cells)]
    text = [i for i, cells in enumerate(filled) if cells and i not in numeric]
    header = _has_header(path, sample[0].cells, numeric, reading)
    names = [str(i) for i in range(n_columns)]
    if header:
        names = [cell.strip() for cell in sample[0].cells] + names[len(sample[0].cells) :]
        if names[0] in ("", "Unnamed: 0") or names[0].lower() in ("id", "index"):  # names rows
            numeric, text = [i for i in numeric if i], [i for i in text if i]
    if not numeric or len(sample) <= header:
        raise InputError(f"{path} has no rows of numbers")

    label = None
    if width is None or len(numeric) != width or reading.labels is not None:
        label = _label_column(path, names, body, text if width is None else [], numeric, reading)
    columns = [i for i in numeric if i != label]
    if header and layout and (known := layout.get("columns")) and len(set(known)) == len(known):
        if missing := [name for name in known if name not in names]:
            raise InputError(
                f"{path} lacks the column {missing[0]}, which the model was trained on"
            )
        columns = [names.index(name) for name in known]
    mark = _decimal_mark(path, delimiter, [cell for i in columns for cell in filled[i]], reading)
    labels: list[str] = []

    def parts() -> Iterator[np.ndarray]:
        first_line = sample[header].line
        records = (r for r in _records(path, delimiter, reading.encoding) if r.line >= first_line)
        while part := list(itertools.islice(records, 1 + CHUNK_CELLS // n_columns)):
            yield _numbers(path, part, columns, n_columns, mark)
            for line, cells in part if label is not None and width is None else ():
                if not cells[label].strip():  # type: ignore[index]
                    raise InputError(f"{path}, line {line}: the label is missing")
                labels.append(cells[label].strip())  # type: ignore[index]

    signals = spool(parts(), scratch)
    found = Layout(columns=[names[i] for i in columns]) if header else Layout()
    if reading.image_size:
        found["image_size"] = reading.image_size
    return Dataset(signals, np.array(labels) if labels else None, layout=found)
