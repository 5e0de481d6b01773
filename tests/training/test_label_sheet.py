import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sample_run import QUICK, SOURCES, TARGETS, TRUTH, copy_of_run, read_csv, tollspark, write_csv
from tollspark.store.output import find_run
from tollspark.training.label_sheet import diverse_uncertainty_sample
from tollspark.training.labels import reference


@pytest.fixture
def output(tmp_path):
    return copy_of_run(tmp_path / "out")


def sample(output, path, *more):
    result = tollspark("sample", "--run", output, "--output", path, "--random", 20, "--informative", 10, *more)
    assert result.code == 0, result.err
    return read_csv(path) if path.suffix == ".csv" else None


def by_reference(rows):
    return {reference(row["collection"], row["id"]): row for row in rows}


def rewrite_scores(output, change, n_files=1):
    run = find_run(str(output))
    table = pq.read_table(run.path("scores"))
    rows = change(table.to_pylist())
    for part in run.parts("scores"):
        run.files.delete(part)
    for number in range(n_files):
        pq.write_table(pa.Table.from_pylist(rows[number::n_files], table.schema), run.path(f"scores/{number}.parquet"))


def test_informative_posts_are_more_doubtful_than_random_ones(output, tmp_path):
    rows, scores = sample(output, tmp_path / "s.csv"), by_reference(find_run(str(output)).rows("scores"))
    assert list(rows[0]) == ["collection", "id", "text", "label"]
    assert len({row["id"][-16:] for row in rows}) == 60
    sure = {
        part: [max(scores[row["id"][-16:]]["probabilities"]) for row in rows if row["id"].startswith(part)]
        for part in ("random", "informative")
    }
    assert (len(sure["random"]), len(sure["informative"])) == (40, 20)
    assert np.mean(sure["informative"]) < np.mean(sure["random"]) - 0.1


def test_copies_and_the_split_into_files_change_nothing(output, tmp_path):
    before = sample(output, tmp_path / "a.csv")
    rewrite_scores(output, lambda rows: rows[::-1] + [row | {"id": "z" + row["id"]} for row in rows[:90] * 9], 3)
    assert sample(output, tmp_path / "b.csv") == before


def test_other_languages_and_given_labels_are_left_out_and_formulas_are_text(output, tmp_path):
    changes = [{"status": "unsupported_language"}, {"scored_by": "given"}, {"text": "=1+1"}]
    rewrite_scores(output, lambda rows: [row | changes[place % 3] for place, row in enumerate(rows)])
    assert {row["text"] for row in sample(output, tmp_path / "s.csv")} == {"'=1+1"}


def test_near_copies_of_a_chosen_post_are_passed_over():
    texts = ["the battery is odd", "the battery is odd today", "delivery came at noon", "delivery came late"]
    assert diverse_uncertainty_sample(texts, np.array([1, 0.99, 0.6, 0.1]), 2).tolist() == [0, 2]


def test_a_file_with_labels_or_other_data_is_never_replaced(output, tmp_path):
    path, foreign = tmp_path / "s.csv", write_csv(tmp_path / "mine.csv", [{"id": "1", "text": "a b", "label": ""}])
    rows = sample(output, path)
    assert sample(output, path) == rows
    rows[-1]["label"] = "skip"
    for kept in (write_csv(path, rows), foreign):
        content = kept.read_bytes()
        assert tollspark("sample", "--run", output, "--output", kept).code == 2
        assert kept.read_bytes() == content
    again = sample(output, tmp_path / "next.csv", "--labels", path)
    assert rows[-1]["id"][-16:] not in {row["id"][-16:] for row in again}


def test_labels_survive_a_spreadsheet_and_reach_the_run(output, tmp_path):
    truth = by_reference(read_csv(TRUTH))
    rows = sample(output, tmp_path / "s.csv", "--target-collections", "tivoka*")
    for row in rows[::2]:
        row |= {"label": truth[row["id"][-16:]]["label"].title(), "collection": "7"}
    excel = write_csv(tmp_path / "s.csv", rows, "cp1252", ";")
    sample(output, tmp_path / "s.xlsx", "--target-collections", "orvale*")
    book = openpyxl.load_workbook(tmp_path / "s.xlsx")
    (menu,) = book.active.data_validations.dataValidation
    assert (str(menu.sqref), menu.formula1) == ("D2:D31", '"negative,neutral,positive,irrelevant,skip"')
    assert book.active.column_dimensions["C"].width == 90 and book.active["C2"].alignment.wrap_text
    for _, post_id, _, label in book.active["A2:D21"]:
        label.value = truth[post_id.value[-16:]]["label"]
    book.save(tmp_path / "s.xlsx")
    wanted = {row["id"][-16:] for row in rows[::2]} | {cells[0].value[-16:] for cells in book.active["B2:B21"]}
    plain = [key for key in truth if key not in wanted][:3]
    extra = [truth[key] | {"id": "00" + truth[key]["id"]} for key in plain] + [truth[plain[0]] | {"id": "1"}]

    before = find_run(str(output))
    files = [
        part
        for path in (excel, tmp_path / "s.xlsx", write_csv(tmp_path / "p.csv", extra))
        for part in ("--labels", path)
    ]
    result = tollspark("run", "--sources", SOURCES, "--targets", TARGETS, "--output", output, *files, *QUICK)
    assert result.code == 0, result.err
    assert "1 of the 39 labels name no post" in result.err
    after = find_run(str(output))
    given = {
        key: row["label"] for key, row in by_reference(after.rows("scores")).items() if row["scored_by"] == "given"
    }
    assert given == {key: truth[key]["label"] for key in [*wanted, *plain]}
    widths = [sum(row["high"] - row["low"] for row in run.rows("shares")) for run in (before, after)]
    assert widths[1] < widths[0]

    tested = tollspark("evaluate", "--run", output, "--labels", TRUTH)
    assert "38 labels do not count, because the run was given them" in tested.err
