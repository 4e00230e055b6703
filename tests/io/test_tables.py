"""The one reader of text, tables and settings."""

import csv
import io
import itertools
import random
import zipfile

import numpy as np
import openpyxl
import pytest

from scanjudge.core.errors import BadFileError
from scanjudge.io.arrays import numbers_or_nan, numeric_table
from scanjudge.io.tables import read_case_table, read_case_tables, read_table
from scanjudge.io.text import decode, parse_yaml

WORDS = ["No", "nodule,", "9", "mm;", "left", "lobe.", "patient's", '"solid"', "1,5", "a|b", "10:30", "x\ny"]
TITLES = [[], [["Run 3, 2026"], []], [["Results; final"], ["", ""], ["2026"]]]


def written(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode()


def has_case(cells):
    return "case" in cells


@pytest.mark.parametrize("separator", ",;\t|")
def test_sentences_come_back_whole(separator):
    rng = random.Random(0)
    for above, length, _ in itertools.product(TITLES, (1, 2, 5, 60), range(8)):
        rows = [[f"c_{n}", " ".join(rng.choices(WORDS, k=rng.randint(1, 12)))] for n in range(length)]
        columns = read_table(written([*above, ["case", "prompt"], *rows], separator)).under(has_case)
        assert columns.cells == [list(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(("separator", "mark"), list(itertools.product(",;\t| ", ".,")))
def test_numbers_come_back_exactly(separator, mark):
    rng = np.random.default_rng(0)
    for above, length, width, digits in itertools.product(TITLES, (3, 50), (1, 2, 9), (1, 3, 17)):
        numbers = np.column_stack([np.arange(length), rng.random((length, width)).round(digits)])
        rows = [
            [n, *(repr(value).replace(".", mark) for value in row)] for n, row in enumerate(numbers[:, 1:].tolist())
        ]
        header = ["case", *(f"p{n}" for n in range(width))]
        assert np.array_equal(numeric_table(written([*above, *rows], separator)).numbers, numbers)
        table = read_table(written([*above, header, *rows], separator), spaces=True)
        assert numeric_table(written([*above, header, *rows], separator)).names == header
        assert np.array_equal([numbers_or_nan(cells) for cells in table.under(has_case).cells], numbers.T)


@pytest.mark.parametrize("width", [1, 2])
def test_numbers_without_an_index(width):
    numbers, file = np.random.default_rng(0).random((5, width)), io.BytesIO()
    np.savetxt(file, numbers, delimiter=",", header="scores")
    assert np.array_equal(numeric_table(file.getvalue()).numbers, numbers)


def test_one_column_with_something_beside_it():
    assert numeric_table(b"score,\n0.16,\n0.42,\n,\n").numbers.tolist() == [[0.16], [0.42]]
    with pytest.raises(BadFileError, match="row 2, column 2 is 'checked'"):
        numeric_table(b"score,note\n0.16,checked\n0.42,checked\n")


def test_workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["Title\nin two lines"], [], ["case", "p"], ["a", 0.25, None, "note"], [], [7, 1]):
        book.active.append(row)
    book.save(file)
    columns = read_table(file.getvalue()).under(has_case)
    assert (columns.cells[0], columns.row_numbers) == (["a", "7"], [4, 6])
    assert numbers_or_nan(columns.cells[1]).tolist() == [0.25, 1]


@pytest.mark.parametrize("cell", ["", "nan", "1e999", "1_0", "50%", "1,234.5", '"1\n2"'])
def test_a_cell_that_is_no_number_is_named(cell):
    with pytest.raises(BadFileError, match="row 3, column 2 is"):
        numeric_table(f"n;p;q\n0;0,5;1\n1;{cell};1\n".encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    assert decode("é\r\n€\r".encode(encoding)) == "é\n€\n"


@pytest.mark.parametrize("data", ["a: 1".encode("utf-16-le"), "a".encode("utf-32"), b"\xff\xfea"])
def test_other_encodings_are_refused_by_name(data):
    with pytest.raises(BadFileError, match=r"not text.*UTF-16.*Save it as UTF-8"):
        decode(data)


def test_yaml_scalars_stay_text():
    parsed = parse_yaml(b"a: NO\n010: [~, 'null', ' x ', !!int 1]\nb:\nc: &n {d: 1}\ne: *n")
    assert parsed == {"a": "NO", "010": [None, "null", "x", "1"], "b": None, "c": {"d": "1"}, "e": {"d": "1"}}
    with pytest.raises(BadFileError, match="not valid YAML"):
        parse_yaml(b"a: &a [*a]")


@pytest.mark.parametrize("rows", ['a,"5 mm\nb,ok\n', 'a,"5 mm\nb,"7 mm\nc,ok\n', 'a,"\nb,"\nc,ok\n'])
def test_stray_quotes_drop_no_rows(rows):
    with pytest.raises(BadFileError, match=r"quote.*row 2"):
        read_case_table(f"case,note\n{rows}".encode())


def workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def test_a_workbooks_carriage_return_is_a_line_break_and_other_text_stays():
    columns = read_case_table(workbook([["case", "note"], ["tile_x1024_y0", "a_x000D_\nb_x000D_c"]]))
    assert columns.cells == [["tile_x1024_y0"], ["a\nb\nc"]]


def test_a_formula_that_was_never_computed_is_no_empty_cell():
    rows = [["case", "x", "y"], ["a", None, 1], [], ["b", "=2*3", '=""']]
    assert read_case_table(workbook(rows)).cells[1:] == [["", "=2*3"], ["1", '=""']]
    original, computed = zipfile.ZipFile(io.BytesIO(workbook(rows))), io.BytesIO()
    with zipfile.ZipFile(computed, "w") as archive:
        for name in original.namelist():
            content = original.read(name).replace(b"<f>2*3</f>", b"<f>2*3</f><v>6</v>")
            archive.writestr(name, content.replace(b'<c r="C4"', b'<c r="C4" t="str"'))
    assert read_case_table(computed.getvalue()).cells[1:] == [["", "6"], ["1", ""]]


def test_a_table_that_is_too_wide_is_refused():
    names = ["case", *(f"x{n}" for n in range(999))]
    short_rows = written([names, *([n, 1] for n in range(6000))], ",")
    for data, most in ((workbook([names]), 999), (written([names], ","), 999), (short_rows, 1000), (b"a," * 20_000, 9)):
        with pytest.raises(BadFileError, match="too many columns"):
            read_case_tables(data, most)
