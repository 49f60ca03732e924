import numpy as np
import pytest

from lista import InputError
from lista.data import tables
from lista.data.dataset import Reading
from lista.data.files import read_files

CLEAN = "a,b,label\n1.5,-2,Zoë\n0.25,3e2,Al\n7,8.5,Al\n"
ROWS = [[1.5, -2], [0.25, 300], [7, 8.5]]


def read(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return read_files(tmp_path / "table.csv", Reading(**options))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        "sep=,\n" + CLEAN,
        "Measurements\n\n" + CLEAN,
        CLEAN.partition("\n")[2],
        '"a","b","label"\n"1,5","-2","Zoë"\n"0,25","300","Al"\n"7","8,5","Al"',
        ",a,b,who\n0,1.5,-2,Zoë\n1,0.25,300,Al\n2,7,8.5,Al\n",
    ],
)
def test_each_way_of_saving_gives_the_same_rows(text, tmp_path):
    dataset = read(tmp_path, text)
    assert dataset.signals[:].tolist() == ROWS and dataset.labels.tolist() == ["Zoë", "Al", "Al"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for(encoding, tmp_path):
    with pytest.raises(InputError, match="data.encoding="):
        read(tmp_path, CLEAN, encoding)
    assert read_files(tmp_path / "table.csv", Reading(encoding=encoding)).labels[0] == "Zoë"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3e2", ""), "column b lacks a value in line 3: pass data.incomplete=drop"),
        (CLEAN.replace("8.5", "#DIV/0!"), "column b has '#DIV/0!' in line 4"),
        (
            CLEAN + "1,2,NA\n",
            "unless NA is a class: pass data.incomplete=drop or data.labels=label",
        ),
        (CLEAN + "1,2,Al,4\n", "line 5: 4 cells"),
        ("a,b,x,y\n1,2,p,q\n3,4,r,s\n", "data.labels=x or data.labels=y"),
        ("0,1,2\n4.5,5.5,6.5\n", "data.header=true"),
        ("0.5,1.5,1\n0.5,2.5,2\n0.1,1.5,1\n0.5,0.5,2\n0.2,0.1,1\n", "data.labels=2 or"),
        ("1,234;5\n2,500;6\n", "thousands mark"),
        ("", "no table"),
    ],
)
def test_doubt_and_damage_are_named(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_model_finds_its_columns_by_name(tmp_path):
    layout = read(tmp_path, CLEAN).layout
    (tmp_path / "new.csv").write_text("b,note,a\n2,x,1\n4,y,3\n")
    found = read_files(tmp_path / "new.csv", layout=layout, width=2).signals[:]
    np.testing.assert_array_equal(found, [[1, 2], [3, 4]])


X = np.random.default_rng(0).normal(size=(40, 3)).round(3)
CLASSES, NAMES = np.arange(40) % 2, ["p", "q"] * 20


def table(*columns, header=None, delimiter=","):
    """Each column is a sequence, or a matrix of several."""
    rows = np.column_stack([np.asarray(column).astype(str) for column in columns]).tolist()
    rows = [header.split(","), *rows] if header else rows
    return "".join(delimiter.join(row) + "\n" for row in rows)


CERTAIN = {
    "row names": table(range(1, 41), CLASSES, X, header="label,a,b,c"),
    "ids": table(X, range(900, 940), NAMES, header="a,b,c,sample_id,label"),
    "savetxt": "# Run 7\n# " + table(CLASSES, X, header="label,a,b,c", delimiter=" "),
    "keel": "@relation r\n@attribute a real [0, 1]\n@data\n" + table(X, NAMES, delimiter=", "),
    "uneven tabs": table(X, NAMES, delimiter="\t").replace("\t", "\t\t", 1),
    "remarks": table(X, ['"two\nlines"'] * 40, CLASSES, header="a,b,c,remark,Class"),
    "spellings": table(X, ["0", "1", "0.0", "1.0"] * 10, header="a,b,c,label"),
    "hashes": table(["#a", "#b"] * 20, X),
    "blank rows": table(X, NAMES).replace("q\n", "q\n\n \t\n,,,\n") + "\x1a",
}


@pytest.mark.parametrize("name", CERTAIN)
def test_what_is_certain_is_settled(name, tmp_path):
    (path := tmp_path / "table.data").write_text(CERTAIN[name])
    dataset = read_files(path)
    np.testing.assert_array_equal(dataset.signals[:], X)
    np.testing.assert_array_equal(np.unique(dataset.labels, return_inverse=True)[1], CLASSES)


DOUBTFUL = {
    "wavelengths": ("Sample,900,902.5,905\n" + table(NAMES, X), {"header": "true"}),
    "overlapping bands": ("s,900,950,940\n" + table(NAMES, X), {"header": "true"}),
    "class ids": (table(X, CLASSES, header="a,b,c,class_id"), {"labels": "class_id"}),
    "counter": (table(range(40), X, NAMES), {"drop": 0}),
    "groups": (table(X, np.arange(40) // 10, NAMES), {"drop": 3}),
    "keys": (table(np.arange(40) * 7919 % 9973, X, NAMES), {"drop": 0}),
    "keys further in": (table(X, np.arange(40) * 7919 % 9973, NAMES), {"drop": 3}),
    "seconds": (table(np.arange(40) / 8, X, header="t,a,b,c"), {"drop": "t"}),
    "dates": (table(["2024-01-01", "2024-01-02"] * 20, X), {"drop": 0}),
    "file names": (table([f"f{i}.wav" for i in range(40)], X), {"drop": 0}),
    "classes as floats": (table([f"{i:.3e}" for i in CLASSES], X), {"labels": 0}),
    "quoted classes": (table(X, ["'1'", "'-1'"] * 20), {"labels": 3}),
    "a category first": (table(NAMES, X, CLASSES), {"labels": 4}),
    "a measured target": (table(X, X[:, 0], header="a,b,c,target"), {"drop": "target"}),
    "mostly missing": (table(X, ["NA"] * 39 + ["1.5"], header="a,b,c,d"), {"drop": "d"}),
    "gaps": (table(X, NAMES) + "1,?,2,p\n1,2\n", {"incomplete": "drop"}),
    "details above": ("name,a,b,c\nunit,V,V,V\n" + table(NAMES, X), {"skip": 2}),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_doubt_is_asked_about_and_a_model_repeats_the_answer(name, tmp_path):
    text, answer = DOUBTFUL[name]
    with pytest.raises(InputError, match="data.{}={}".format(*answer, *answer.values())):
        read(tmp_path, text)
    trained = read(tmp_path, text, **{k: v == "true" or v for k, v in answer.items()})
    again = read_files(tmp_path / "table.csv", layout=trained.layout, width=3)
    np.testing.assert_equal((trained.signals[:], again.signals[:]), (X, X))


def test_each_column_is_accounted_for(tmp_path):
    text = table(
        range(40), X, X, CLASSES == 1, NAMES, NAMES, header="id,a,b,c,d,e,f,ok,\x1bx,label"
    )
    assert (dataset := read(tmp_path, text)).notes == [
        "Column id: left out, being an index",
        "Columns a to ok (7): values",
        r"Column \x1bx: left out, being text",
        "Column label: labels",
    ]
    np.testing.assert_array_equal(dataset.signals[:][:, -1], CLASSES)


def test_named_labels_never_become_values_unasked(tmp_path):
    text = table(X, CLASSES, header="a,b,c,label")
    assert read(tmp_path, text, labels="none").summary() == "40 rows of 3 values, no labels"
    assert read(tmp_path, text, keep="label").summary() == "40 rows of 4 values, no labels"


def test_one_hot_columns(tmp_path):
    text = table(X, CLASSES, 1 - CLASSES, header="a,b,c,q,p")
    assert read(tmp_path, text, labels=["p", "q"]).labels.tolist() == NAMES
    with pytest.raises(InputError, match="one-hot"):
        read(tmp_path, text, labels=["a", "q"])


def test_samples_in_columns(tmp_path):
    text = table([0, 400, 410, 420], np.c_[CLASSES, X].T)
    trained = read(tmp_path, text, samples="columns", drop=0, labels=0)
    again = read_files(tmp_path / "table.csv", layout=trained.layout, width=3)
    np.testing.assert_equal((trained.signals[:], again.signals[:], trained.labels), (X, X, CLASSES))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("", None),
        ("1,,2,x,p\n", "column 3 has 'x' in line 30001"),
        ("1,5,2,3,p\n", "column 1 is empty at first, but not in line 30001"),
        ("1,,2,3,p,4\n", "line 30001: 6 cells"),
        ("1,,2,3,p,,4\n", "damaged"),
    ],
)
def test_every_block_is_checked(last, message, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_CHARACTERS", 1)
    text = table(X[:, 0], [""] * 40, X[:, 1:], NAMES) * 750 + last
    if message is None:
        np.testing.assert_array_equal(read(tmp_path, text).signals[:], np.tile(X, (750, 1)))
    else:
        with pytest.raises(InputError, match=message):
            read(tmp_path, text)


def test_numbers_far_down_a_text_column_are_asked_about(tmp_path):
    with pytest.raises(InputError, match="column b is text at first, but not in line 20002"):
        read(tmp_path, "a,b,label\n" + "1.5,low,p\n" * 20_000 + "2.5,0.1,q\n")


def test_a_block_does_not_end_inside_quotes(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_CHARACTERS", 1)
    dataset = read(tmp_path, table(X, ['"a\nb\nc\nd"', '"e\nf\ng"'] * 20) * 200)
    assert dataset.summary() == "8,000 rows of 3 values, 2 classes"


@pytest.mark.parametrize(
    "option",
    [
        {"variable": "x"},
        {"exclude": ["*"]},
        {"image_size": [5, 5]},
        {"drop": "z"},
        {"pixel_scale": 9.0},
        {"samples": "spectra"},
    ],
)
def test_no_option_is_ignored(option, tmp_path):
    with pytest.raises(InputError, match="data.{}".format(*option)):
        read(tmp_path, CLEAN, **option)


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        (table(X, CLASSES == 1, NAMES), {}),
        ("# " + table(X, header="a,b,c"), {"columns": ["# a", "b", "c"]}),
        ("# " + table(X, header="a,b,c", delimiter=" "), {"columns": ["#", "a", "b"]}),
    ],
)
def test_a_model_without_a_saved_reading(text, layout, tmp_path):
    (path := tmp_path / "table.txt").write_text(text)
    np.testing.assert_array_equal(read_files(path, layout=layout, width=3).signals[:], X)
