import zlib
from collections import Counter
from dataclasses import replace
from datetime import date
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests import synthetic
from tests.report import runs
from tollspark.analysis import tables
from tollspark.analysis.scored_target import StoredRows, table_rows
from tollspark.analysis.sums import Sampling
from tollspark.core.scale import Scale
from tollspark.core.schemas import SMALL_TABLES
from tollspark.fs.files import file_system
from tollspark.model.linear import Linear, fold
from tollspark.spark.results import quotes_in
from tollspark.spark.score import Summaries
from tollspark.spark.task import Summary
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


def summaries_of(spark, run, folder, sampling, n_tasks=1):
    """As tasks leave them, each of which has some of the run's rows in two parts."""
    scorer = SimpleNamespace(files=file_system(folder), folder=folder, sampling=sampling)
    scorer.sentiment = SimpleNamespace(scale=run.scale)
    rows = pq.read_table(run.path("scores"))
    for task in range(n_tasks):
        summary = Summary(scorer)
        for part in 2 * task, 2 * task + 1:
            summary.add(SimpleNamespace(name=str(part)), rows.take(np.arange(part, len(rows), 2 * n_tasks)))
        summary.save()
    return Summaries(spark, scorer)


def test_a_small_run_needs_no_spark_and_stores_no_text(tmp_path):
    run = runs.build(tmp_path, {"phones": TEXTS, "links": ["https://example.com"]})
    summaries = summaries_of(None, run, str(tmp_path / "work"), Sampling("UTC", True))
    assert [len(summaries.uniform(name)) for name in ("phones", "links")] == [400, 1]
    target = runs.scored_target(run.rows("scores")[:400], *runs.models(3), run.scale)
    quotes = quotes_in(table_rows([target], [tables.EXAMPLES]))
    assert quotes == {("phones", row["id"]): TEXTS[int(row["id"]) - runs.FIRST_ID] for row in run.rows(EXAMPLES)}
    stored = str([run.rows(table) for table in SMALL_TABLES])
    assert quotes
    assert not any(text in stored for text in TEXTS)


@pytest.mark.parametrize("small_bytes", [10**9, 0])
def test_the_tasks_samples_add_up_to_one_draw_from_all_scores(spark, tmp_path, monkeypatch, small_bytes):
    targets, sampling = {"large": TEXTS, "small": TEXTS[:100]}, Sampling("America/New_York", True, 120, 20)
    run = runs.build(tmp_path, targets, report_tables=False)
    monkeypatch.setattr("tollspark.spark.tables.SMALL_BYTES", small_bytes)
    summaries = summaries_of(spark, run, str(tmp_path / "work"), sampling, 3)
    uniform, daily = summaries.uniform("large"), summaries.daily("large")
    rows = [row for row in run.rows("scores") if row["collection"] == "large"]
    chance = {row["id"]: zlib.crc32(row["id"].encode()) / 2**32 for row in rows}
    days = {row["id"]: row["created_at"].astimezone(ZoneInfo(sampling.zone)).date() for row in rows}
    sizes = Counter(days.values())
    assert sorted(uniform["id"].to_pylist()) == sorted(one for one in chance if chance[one] < 120 / 400)
    assert sorted(daily["id"].to_pylist()) == sorted(one for one in chance if chance[one] < 20 / sizes[days[one]])
    assert [len(draw("small")) for draw in (summaries.uniform, summaries.daily)] == [100, 100]
    assert min(daily["day"].to_pylist()) == date(2026, 3, 1)
