from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.themes.feed import aggregate_of
from tests import synthetic
from tests.report import runs
from tollspark.analysis import tables
from tollspark.analysis.scored_target import StoredRows, table_rows
from tollspark.config import Config
from tollspark.core.scale import Scale
from tollspark.core.schemas import SMALL_TABLES
from tollspark.model.linear import Linear, fold
from tollspark.spark import scans
from tollspark.spark import sums as sample
from tollspark.spark.results import quotes_in
from tollspark.store.cache import Cache
from tollspark.store.run import RunFolder
from tollspark.text.features import FIRST_PAIR, FIRST_WORD, vectorize

TEXTS = runs.texts(400)
WORDS, EXAMPLES = "diagnostics/words", "diagnostics/examples"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.build(tmp_path_factory.mktemp("out"), {"phones": TEXTS})


def highlights(scores, model, pooled):
    target = runs.scored_target(scores, model, pooled, Scale(runs.WORDS))
    return target.rows(tables.WORDS), target.rows(tables.EXAMPLES)


def planted(rank):
    return {*synthetic.vocabulary(5, "shared", rank), *synthetic.vocabulary(5, "phones", rank)}


def test_driving_words_are_the_planted_ones_with_their_true_counts(run):
    for rank in range(3):
        rows = [row for row in run.rows(WORDS) if (row["kind"], row["label_rank"]) == ("driving", rank)]
        assert len(rows) >= 5
        assert {row["word"] for row in rows[:5]} <= planted(rank)
        assert [row["n_posts"] for row in rows] == [sum(row["word"] in text for text in TEXTS) for row in rows]


def test_learned_words_are_the_topics_own(run):
    learned = {row["word"]: row["polarity"] for row in run.rows(WORDS) if row["kind"] == "learned"}
    negative, positive = (set(synthetic.vocabulary(5, "phones", rank)) & learned.keys() for rank in (0, 2))
    assert len(negative | positive) >= 5
    assert max(map(learned.get, negative)) < 0 < min(map(learned.get, positive))


def test_a_word_that_the_model_turned_round_is_flipped(run):
    (model, pooled), word = runs.models(3), synthetic.word("shared", 2, 0)
    column = [column for column in vectorize([word]).indices if FIRST_WORD <= column < FIRST_PAIR]
    turned = replace(model, own=fold([(1, model.own), (1, Linear(np.array(column), np.array([[40, 0, -40]])))]))
    for one, expected in ((model, False), (turned, True)):
        words, _ = highlights(run.rows("scores"), one, pooled)
        assert any((row["kind"], row["word"]) == ("flipped", word) for row in words) == expected


def test_a_word_of_few_distinct_posts_is_never_listed(tmp_path):
    rare, common = synthetic.vocabulary(2, "shared", 2)
    few, several = [f"{rare} {rare} {rare}", f"the {rare}"] * 30, [f"{common} {number}" for number in range(3)]
    others = [f"{synthetic.word('shared', 0, 0)} {number}" for number in range(20)]
    words = {row["word"] for row in runs.build(tmp_path, {"phones": few + several + others}).rows(WORDS)}
    assert words & {rare, common} == {common}


def test_examples_are_sure_or_the_least_sure(run):
    scores = {row["id"]: row for row in run.rows("scores")}
    doubtful = [row["id"] for row in run.rows(EXAMPLES) if row["kind"] == "doubtful"]
    assert doubtful == sorted(scores, key=lambda post: scores[post]["confidence"])[:4]
    typical = [scores[row["id"]] for row in run.rows(EXAMPLES) if row["kind"] == "typical"]
    assert [row["label_rank"] for row in typical] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    for row in typical:
        peers = [other["confidence"] for other in scores.values() if other["label"] == row["label"]]
        assert row["confidence"] >= np.median(peers)


def test_the_order_of_the_rows_does_not_matter(run):
    scores = run.rows("scores")
    assert highlights(scores, *runs.models(3)) == highlights(scores[::-1], *runs.models(3))


def test_a_stale_target_without_texts_still_has_examples(run):
    words, examples = highlights([row | {"text": None} for row in run.rows("scores")], *runs.models(3))
    assert (words, len(examples)) == ([], 13)


def test_rows_about_posts_of_an_unfinished_purge_are_not_carried_over(run):
    first, *others = run.rows(EXAMPLES)
    assert StoredRows(run, [first["id"]]).rows(EXAMPLES, "phones") == others


def samples_of(run, tmp_path, spark=None, posts=None, **output):
    job, scores = SimpleNamespace(run=run, spark=spark, config=Config(output=output)), run.rows("scores")
    names = {row["collection"] for row in scores}
    zone = job.config.output.time_zone
    sums = {name: aggregate_of([row for row in scores if row["collection"] == name], 3, zone) for name in names}
    return sample.ScoreSamples(job, posts, sums, Cache(str(tmp_path / "scratch")))


def test_a_small_run_needs_no_spark_and_stores_no_text(tmp_path):
    run = runs.build(tmp_path, {"phones": TEXTS, "links": ["https://example.com"]})
    assert [len(samples_of(run, tmp_path).uniform(name)) for name in ("phones", "links")] == [400, 1]
    target = runs.scored_target(run.rows("scores")[:400], *runs.models(3), run.scale)
    quotes = quotes_in(table_rows([target], [tables.EXAMPLES]))
    assert quotes == {("phones", row["id"]): TEXTS[int(row["id"]) - runs.FIRST_ID] for row in run.rows(EXAMPLES)}
    stored = str([run.rows(table) for table in SMALL_TABLES])
    assert quotes
    assert not any(text in stored for text in TEXTS)


@pytest.mark.parametrize(("with_text", "hadoop"), [(True, False), (False, False), (True, True)])
def test_spark_draws_the_samples_of_a_large_run_as_the_driver_does(
    spark, tmp_path, mount, monkeypatch, with_text, hadoop
):
    monkeypatch.setattr(sample, "_TARGET_POSTS", 120)
    monkeypatch.setattr(sample, "_DAY_POSTS", 20)
    targets, zone = {"large": TEXTS, "small": TEXTS[:100]}, "America/New_York"
    run = runs.build(tmp_path, targets, report_tables=False, text=with_text)
    whole = runs.build(tmp_path, targets, report_tables=False)
    read = samples_of(whole, tmp_path, time_zone=zone)
    expected = [draw(name).sort_by("id") for name in targets for draw in (read.uniform, read.daily)]
    monkeypatch.setattr(scans, "SMALL_BYTES", 0)
    posts = SimpleNamespace(table=scans.Table(spark, whole.path("scores")))
    run = RunFolder(run.folder.replace(str(tmp_path), mount)) if hadoop else run
    drawn = samples_of(run, tmp_path, spark, posts, text=with_text, time_zone=zone)
    assert [draw(name).sort_by("id") for name in targets for draw in (drawn.uniform, drawn.daily)] == expected
    assert list(map(len, expected)) == [pytest.approx(120, abs=25), pytest.approx(200, abs=25), 100, 100]
    assert min(expected[3]["day"].to_pylist()) == date(2026, 3, 1)
