import json

import openpyxl
import pytest

from tests.sample_run import write_csv
from tollspark.core.errors import InputError
from tollspark.core.scale import Scale
from tollspark.inputs.paths import resolve
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.text.features import text_keys
from tollspark.training.labels import Label, match_labels, read_labels, reference

SCALE = Scale((-1, 0, 1))
POSTS = [{"collection": name, "id": id_} for name, id_ in [("007", "01"), ("007", "2"), ("b", "2"), ("b", "002")]]


def read(path, limit=100, **settings):
    return read_labels(resolve([InputSpec.parse(str(path))]), InputSettings(**settings), limit)


def matched(*labels, **settings):
    matches, warnings = match_labels([Label(*label) for label in labels], iter(POSTS), SCALE, InputSettings(**settings))
    return [(POSTS.index(match.post), match.rank) for match in matches], " ".join(warnings)


ROWS = [
    {"collection": "café", "id": "1", "text": "a; b, “c”", "label": "-1"},
    {"collection": "café", "id": "2", "text": "blank", "label": ""},
    {"collection": "café", "id": "3", "text": "é", "label": "1"},
]


@pytest.mark.parametrize("columns", [list(ROWS[0]), ["collection", "id", "label"], ["label", "id", "collection"]])
@pytest.mark.parametrize("kind", ["csv", "excel csv", "xlsx", "jsonl"])
def test_every_format_gives_the_same_labels(tmp_path, kind, columns):
    rows, path = [{name: row[name] for name in columns} for row in ROWS], tmp_path / "labels"
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for cells in [columns, *(row.values() for row in rows)]:
            book.active.append([int(cell) if cell.lstrip("-").isdigit() else cell or None for cell in cells])
        book.save(path)
    elif kind == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        write_csv(path, rows, *(("cp1252", ";") if kind == "excel csv" else ()))
    texts = [row.get("text") for row in rows]
    assert read(path) == [Label("café", "1", "-1", text=texts[0]), Label("café", "3", "1", text=texts[2])]


def test_a_name_on_the_command_line_is_the_collection(tmp_path):
    path = write_csv(tmp_path / "a.csv", [{"tweet_id": "5", "mood": "1"}])
    assert read(f"acme={path}", columns={"label": "mood"}) == [Label("acme", "5", "1")]


def test_unusable_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="no label column"):
        read(write_csv(tmp_path / "a.csv", [{"id": "5", "text": "fine"}]))
    with pytest.raises(InputError, match="over 1 labels"):
        read(write_csv(tmp_path / "b.csv", ROWS), limit=1)


def test_a_reference_finds_its_post_whatever_became_of_the_collection():
    assert matched(("7", f"random-{reference('007', '01')}", "0")) == ([(0, 1)], "")


def test_leading_zeros_may_be_lost_but_exact_ids_come_first():
    assert matched(("7", "1", "1"), ("b", "2", "-1"), ("b", "002", "0"), ("", "1", "0")) == (
        [(0, 2), (2, 0), (3, 1), (0, 1)],
        "",
    )


def test_labels_that_cannot_be_used_are_counted_by_cause():
    found, warnings = matched(("", "2", "1"), ("b", "9", "1"), ("b", "2", "7"), ("007", "2", "skip"))
    assert found == []
    assert warnings.count("1 of the 4 labels") == 3
    assert all(cause in warnings for cause in ("name no post", "fit several", "not on the scale"))


def test_a_sample_is_on_the_scale_and_other_files_go_through_the_map():
    sampled = ("b", f"informative-{reference('b', '2')}", "1")
    assert matched(sampled, ("b", "002", "1"), label_map={"1": -1, "5": 1})[0] == [(2, 2), (3, 0)]


def test_a_text_chooses_among_the_posts_of_a_row_number_and_a_comment_is_no_text(tmp_path):
    keys = text_keys(["good", "bad"])
    posts = [{"collection": "a", "id": "1", "post_key": f"row-{key}", "text_key": key} for key in keys]
    for column, expected in ("text", posts[1:]), ("comment", posts):
        labels = read(write_csv(tmp_path / "labels.csv", [{"id": 1, "label": 1, column: "bad"}]))
        assert [match.post for match in match_labels(labels, posts, SCALE, InputSettings())[0]] == expected


def test_label_studios_task_numbers_are_not_taken_for_ids(tmp_path):
    (path := tmp_path / "min.json").write_text(
        '[{"id": 2, "text": "a", "label": "1", "annotator": 1, "annotation_id": 7}]'
    )
    with pytest.raises(InputError, match="JSON-MIN"):
        read(path)
