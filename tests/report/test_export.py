import csv
import io
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from tests.report import runs
from tollspark.cli.results import export_command
from tollspark.core.errors import InputError
from tollspark.core.spreadsheets import guard, unguard, write_csv, write_xlsx
from tollspark.report import export as exporting
from tollspark.report.export import export, sorted_on_disk, tables_of

FORMULAS = ["=1+1", "+1 to that", "-so bad", "@united hi", " =A1", "\tA1", "＝1"]
TEXTS = [*FORMULAS, 'two\nlines, "quoted" 😍', "bell\x07 _x0041_", "#N/A", "'tis"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.build(tmp_path_factory.mktemp("out"), {"007": TEXTS, "phones": runs.texts(200)}, scale=(-1, 0, 1))


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_csv_has_every_row_and_no_formula(run, tmp_path):
    assert export(run, "scores", str(tmp_path / "new" / "a.csv")) == len(TEXTS) + 200
    rows = sorted(read_csv(tmp_path / "new" / "a.csv"), key=lambda row: (row["collection"], row["id"]))
    assert [row["text"] for row in rows[: len(TEXTS)]] == [f"'{text}" for text in FORMULAS] + TEXTS[len(FORMULAS) :]
    assert (rows[0]["collection"], rows[0]["id"]) == ("'007", f"'{runs.FIRST_ID}")
    for row, stored in zip(rows, run.rows("scores"), strict=True):
        numbers = [float(row[name]) for name in ("label", "score", "probability_-1", "probability_0", "probability_1")]
        assert numbers == pytest.approx([stored["label"], stored["score"], *stored["probabilities"]], abs=1e-6)


def test_xlsx_keeps_texts_and_ids_as_text_cells(run, tmp_path):
    assert export(run, "scores", str(tmp_path / "a.xlsx"), ["007"]) == len(TEXTS)
    columns = {cells[0].value: cells[1:] for cells in openpyxl.load_workbook(tmp_path / "a.xlsx")["scores"].columns}
    ids = [int(cell.value) - runs.FIRST_ID for cell in columns["id"]]
    assert [unescape(cell.value) for cell in columns["text"]] == [TEXTS[post] for post in ids]
    assert {cell.data_type for name in ("text", "id", "collection") for cell in columns[name]} == {"s"}
    assert (sorted(ids), columns["collection"][0].value) == (list(range(len(TEXTS))), "007")
    assert columns["created_at"][ids.index(0)].value == runs.START.replace(tzinfo=None)
    assert columns["score"][0].data_type == "n"


def test_scores_go_from_the_most_negative_post_to_the_most_positive(run, tmp_path):
    export(run, "scores", str(tmp_path / "a.csv"), ["phones"])
    rows = [(int(row["label"]), float(row["score"])) for row in read_csv(tmp_path / "a.csv")]
    assert rows == sorted(rows) and len(rows) == 200


@given(st.lists(st.tuples(st.integers(0, 5), st.integers())), st.integers(1, 8))
def test_sorting_on_disk_is_a_stable_sort(items, held):
    assert list(sorted_on_disk(items, lambda item: item[0], held)) == sorted(items, key=lambda item: item[0])


def test_every_table_exports_through_the_command(run, tmp_path):
    assert {"scores", "trends", "rejects", "diagnostics/members"} <= set(tables_of(run))
    for table in tables_of(run):
        arguments = ["--run", run.folder, "--table", table, "--output", str(tmp_path / "a.csv")]
        assert CliRunner().invoke(export_command, arguments).exit_code == 0
        assert len(read_csv(tmp_path / "a.csv")) == len(run.rows(table))


def test_too_many_rows_for_xlsx_are_refused_before_anything_is_written(run, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "XLSX_MAX_ROWS", 200)
    with pytest.raises(InputError, match=r"211 rows.*at most 200.*\.csv"):
        export(run, "scores", str(tmp_path / "a.xlsx"))
    assert not list(tmp_path.iterdir())
    assert export(run, "scores", str(tmp_path / "a.xlsx"), ["phones"]) == 200


def test_a_failed_export_leaves_the_old_file(tmp_path):
    run, path = runs.build(tmp_path / "out", {"phones": ["long " * 7000]}), tmp_path / "files" / "a.xlsx"
    export(run, "shares", str(path))
    before = path.read_bytes()
    with pytest.raises(InputError, match=r"Row 1 has a text of 35,000 characters"):
        export(run, "scores", str(path))
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)

    Path(run.parts("scores")[0]).write_bytes(b"PAR1 cut off")
    with pytest.raises(InputError, match="is damaged"):
        export(run, "scores", str(path))


@pytest.mark.parametrize(
    ("table", "name", "collections", "message"),
    [
        ("scores", "a.txt", [], "End its name with"),
        ("score", "a.csv", [], "Choose one of .*scores"),
        ("scores", "a.csv", ["phone"], "such as phones"),
        ("scores", "file/a.csv", [], "Cannot write"),
    ],
)
def test_bad_requests(run, tmp_path, table, name, collections, message):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        export(run, table, str(tmp_path / name), collections)


@pytest.mark.parametrize("text", ["007", "1e5", "1.50", "123456789012", "3/4", "Mar-1", "TRUE", "12%", "10:30"])
def test_text_that_a_spreadsheet_would_convert_is_guarded(text):
    assert guard(text) == f"'{text}"


@pytest.mark.parametrize("text", ["12", "0", "maybe", "a=b", "3 stars", "'tis"])
def test_other_text_is_left_alone(text):
    assert guard(text) == text


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("'=+-@ \t\n\r\",;01e.a", max_size=8))
def test_any_text_comes_back_from_csv(text):
    stream = io.StringIO(newline="")
    write_csv(stream, ["text", "n"], [[text, -1]])
    cell, number = list(csv.reader(io.StringIO(stream.getvalue(), newline="")))[1]
    assert (unguard(cell), number) == (text, "-1")
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("text", ["ok;=1+1", "ok; @SUM(A1)", 'ok;"=1+1', "ok\n=1+1", "ok\r\n-1+A1", "ok\t+A1", ";;=A1"])
def test_no_cell_is_a_formula_wherever_a_locale_splits_the_file(text, delimiter):
    stream = io.StringIO(newline="")
    write_csv(stream, ["id", "text"], [["a", text]])
    rows = csv.reader(io.StringIO(stream.getvalue(), newline=""), delimiter=delimiter)
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_a_cell_is_measured_as_excel_does():
    assert write_xlsx(io.BytesIO(), ["text"], [["😍" * 16_383 + "a"]]) == 1
    with pytest.raises(InputError, match="32,768 characters"):
        write_xlsx(io.BytesIO(), ["text"], [["😍" * 16_384]])


def test_long_integers_keep_their_digits_in_xlsx():
    stream = io.BytesIO()
    write_xlsx(stream, ["key", "small", "none"], [[2**62 + 1, 7, float("nan")]])
    assert list(openpyxl.load_workbook(stream).active.values)[1] == (str(2**62 + 1), 7, None)
