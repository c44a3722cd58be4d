import csv

import pytest

from trusseg import InputError
from trusseg.io.tables import read_columns, write_table


@pytest.mark.parametrize(
    "text",
    [
        "case,patient\na,1\nb,2",
        "\ufeffCase;PATIENT\r\na;1\r\n;\r\nb;2\r\n",
        "Study of 2020, first site\n\npatient\tnote\tcase\n1\tx\ta\n2\t\tb\n",
        'sep=,\n"case", "patient"\n a , 1\ncase,patient\nb,2,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8", newline="")
    assert read_columns(tmp_path / "t.csv", ("case", "patient")) == [("a", "1"), ("b", "2")]


@pytest.mark.parametrize(("content", "message"), [(b"a,1\n", "no header row"), ("case".encode("utf-16"), "UTF-8")])
def test_an_unreadable_table_is_named(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_columns(tmp_path / "t.csv", ("case", "patient"))


def test_text_never_becomes_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", "abc", [{"a": "=1+1", "b": -2.5}])
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1] == ["'=1+1", "-2.5", ""]
