import re

import pytest

from tests.sample_run import QUICK, SOURCES, TARGETS, read_csv, tollspark, write_csv
from tollspark.config import load_config
from tollspark.core.scale import Scale
from tollspark.store.output import find_run

LOW, MIDDLE, HIGH = THREE = ("negative", "neutral", "positive")


def source(path, labels):
    rows = [{"text": f"post number {place} here", "label": label} for place, label in enumerate(list(labels) * 10)]
    return write_csv(path, rows)


def init(tmp_path, *arguments):
    result = tollspark("init", *arguments, "--output", tmp_path / "t.toml")
    assert result.code == 0, result.err
    return load_config(str(tmp_path / "t.toml"))


@pytest.mark.parametrize(
    ("labels", "scale", "mapped"),
    [
        ([(-1, 1), (-1, 0, 1)], (-1, 0, 1), [None, None]),
        ([(1, 2, 3, 4, 5), (2, 4)], (1, 2, 3, 4, 5), [None, None]),
        ([(0,), (1,)], (0, 1), [None, None]),
        ([("sad", "happy")], ("sad", "happy"), [None]),
        ([(1, 2, 3, 4, 5), THREE], THREE, [(LOW, LOW, MIDDLE, HIGH, HIGH), None]),
        ([(0, 4), (-1, 1)], (LOW, HIGH), [(LOW, HIGH)] * 2),
        ([(-2, -1, 0, 1), (0, 1, 2)], THREE, [(LOW, LOW, MIDDLE, HIGH), THREE]),
        ([("very bad", "objective", "good"), (0, 1), ("sad", "happy")], THREE, [THREE, (LOW, HIGH), (LOW, HIGH)]),
    ],
)
def test_sources_are_brought_to_one_scale(tmp_path, labels, scale, mapped):
    paths = [source(tmp_path / f"{place}.csv", own) for place, own in enumerate(labels)]
    config = init(tmp_path, *(f"--sources={path}" for path in paths))
    assert config.input.scale == scale
    expected = [new and dict(zip(map(str, old), new, strict=True)) for old, new in zip(labels, mapped, strict=True)]
    assert [spec.label_map for spec in config.sources] == expected


@pytest.mark.parametrize(
    ("narrow", "wide", "mapped"),
    [
        ((0, 1), (0, 1, 2), (LOW, HIGH)),
        ((0, 1), (0, 4), (LOW, HIGH)),
        ((1, 2, 3), (1, 2, 3, 4, 5), THREE),
        ((1, 2, 3, 4), (1, 2, 3, 4, 5), (LOW, LOW, HIGH, HIGH)),
        ((-1, 0, 1), (-2, -1, 0, 1, 2), THREE),
    ],
)
def test_a_range_inside_another_gets_its_own_label_map(tmp_path, narrow, wide, mapped):
    (folder := tmp_path / "both").mkdir()
    source(folder / "a.csv", narrow * 5), source(folder / "b.csv", wide * 5)
    assert init(tmp_path, "--sources", folder).sources[0].label_map == dict(zip(map(str, narrow), mapped, strict=True))


def test_a_run_refuses_one_range_inside_another_until_the_scale_is_named(tmp_path):
    rows = [row | {"label": THREE.index(row["label"])} for row in read_csv(SOURCES)]
    two = write_csv(tmp_path / "two.csv", [row | {"label": row["label"] // 2} for row in rows[:150]])
    job = ["run", "--sources", two, "--sources", write_csv(tmp_path / "three.csv", rows[150:]), "--targets", TARGETS]
    result = tollspark(*job, "--output", tmp_path / "out", "--dry-run")
    assert result.code == 2
    assert re.search(r'two\.csv has 0, 1, while .*three\.csv .*label_map = { "0" = 0, "1" = 2 }', result.err)
    assert tollspark(*job, "--output", tmp_path / "out", "--dry-run", "--set", "input.scale=[0, 1, 2]").code == 0


def test_a_frequent_label_off_the_scale_is_ignored_and_pointed_out(tmp_path):
    config = init(tmp_path, "--sources", source(tmp_path / "a.csv", [*THREE, "mixed", "irrelevant"]))
    assert (config.input.scale, config.input.ignore_labels[0]) == (THREE, "mixed")
    assert "# CHECK: posts labelled mixed" in (tmp_path / "t.toml").read_text()


@pytest.mark.parametrize(
    "labels",
    [
        [(LOW, "neither", HIGH)],
        [(LOW, "None", HIGH)],
        [("sad", "neutral", "happy")],
        [("sad", "factual", "happy"), (0, 1)],
        [("Negative emotion", "No emotion toward brand", "Positive emotion")],
    ],
)
def test_a_neutral_class_is_kept_whatever_it_is_called(tmp_path, labels):
    paths = [source(tmp_path / f"{place}.csv", own) for place, own in enumerate(labels)]
    config = init(tmp_path, *(f"--sources={path}" for path in paths))
    mapped = config.sources[0].label_map or {}
    ranks = [Scale(config.input.scale).rank_of(mapped.get(label.lower(), label)) for label in labels[0]]
    assert ranks == [0, 1, 2]


def test_time_collection_and_subject_columns_are_found(tmp_path):
    rows = [
        {
            "text": f"Orvale beats Tivoka {n}",
            "label": label,
            "entity": entity,
            "brand": "ab"[n % 2],
            "subject": "Re: hi",
        }
        | {"TweetAt": "14.03.2026"}
        for n in range(9)
        for entity, label in (("Orvale", HIGH), ("Tivoka", LOW))
    ]
    columns = init(tmp_path, "--sources", write_csv(tmp_path / "a.csv", rows)).sources[0].columns
    assert columns.by_name() == {"created_at": "TweetAt", "collection": "brand", "subject": "entity"}


def test_names_stay_text_and_the_commented_settings_are_real(tmp_path):
    rows = [row | {"collection": 'a\nseed = 5\n"'} for row in read_csv(SOURCES)]
    path = write_csv(tmp_path / 'it\'s "é\\😀".csv', rows)
    config = init(tmp_path, "--sources", path)
    assert (config.sources[0].path, config.seed) == (str(path), 0)
    toml = tmp_path / "t.toml"
    toml.write_text(re.sub(r"(?m)^# (?=\w+ = |\[\[)", "", toml.read_text()))
    assert load_config(str(toml)).targets[0].path == "tonight/"


def test_a_file_is_never_replaced_and_none_is_left_after_a_failure(tmp_path):
    (tmp_path / "mine.toml").write_text("seed = 1")
    assert tollspark("init", "--sources", SOURCES, "--output", tmp_path / "mine.toml").code == 2
    assert "no labels" in tollspark("init", "--sources", TARGETS, "--output", tmp_path / "new.toml").err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("mine.toml", "seed = 1")]


def test_awkward_files_give_a_configuration_that_runs(tmp_path):
    rows, stars = read_csv(SOURCES), dict(zip(THREE, (1, 3, 5), strict=True))
    (tmp_path / "both").mkdir()
    write_csv(tmp_path / "both/words.csv", rows[:110])
    write_csv(tmp_path / "both/stars.csv", [row | {"label": stars[row["label"]]} for row in rows[110:220]])
    odd = [{"date": "01/02/2026", "Beitrag": row["text"], "Note": THREE.index(row["label"])} for row in rows[220:]]
    write_csv(tmp_path / "both/odd.csv", odd, delimiter=";")
    init(tmp_path, "--sources", tmp_path / "both", "--targets", TARGETS)
    result = tollspark("run", "--config", tmp_path / "t.toml", "--output", tmp_path / "out", *QUICK)
    assert result.code == 0, result.err
    manifest = find_run(str(tmp_path / "out")).manifest
    assert (tuple(manifest.scale), manifest.counts["sources"].kept) == (THREE, len(rows))
