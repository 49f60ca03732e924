import numpy as np
import pytest

from lista import InputError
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
