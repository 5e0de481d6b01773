import numpy as np
import pytest

from tests import synthetic
from tests.report import runs
from tollspark.analysis.copies import near_copies
from tollspark.analysis.tables import SHARES, SUMMARY
from tollspark.analysis.tables.summary import LEVELS, verdict
from tollspark.core.scale import Scale
from tollspark.model.trust import Trust
from tollspark.text.features import text_keys

SIBLING, FAR = Trust.at(0.85, 1, False, 3), Trust.at(0.3, 0, False, 3)
CALM = runs.texts(200, (0.1, 0.3, 0.6), seed=3)
ANGRY = " ".join(runs.texts(3, (1, 0, 0)))


def tables(texts, days=1):
    (model, pooled), scale = runs.models(3), Scale(runs.WORDS)
    target = runs.scored_target(
        list(runs._scores("a", texts, model, pooled, scale, days, runs.START)), model, pooled, scale
    )
    return target.rows(SUMMARY)[0], target.rows(SHARES)[0]


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_accuracy_falls_and_ranges_widen_with_distance_and_with_sources_all_alike(n_classes):
    places = [(0.85, 1, True), (0.65, 0.5, False), (0.65, 0, False), (0.35, 0, False), (0.35, 0, True), (0, 0, True)]
    trusts = [Trust.at(*place, n_classes) for place in places]
    figures = np.array([(-one.accuracy(0.8, n_classes), one.share_error, one.accuracy_error) for one in trusts])
    assert (np.diff(figures, axis=0) > 0).all()
    assert trusts[0].accuracy(0.8, n_classes) == pytest.approx(0.8)


def test_good_needs_a_close_source_or_labels():
    labelled = FAR.with_labels(np.arange(100) < 85, 0.9, 3)
    levels = [verdict(trust, 0.85, 0.75, 3, []).level for trust in (SIBLING, labelled, FAR)]
    assert levels == ["good", "good", "fair"]
    assert verdict(SIBLING, 0.85, 0.75, 3, ["too_few_posts"]).level == "low"
    level, reason, advice = verdict(FAR, 0.55, 0.4, 3, [])
    assert level == "low" and "40%" in reason and advice.startswith("tollspark sample")


@pytest.mark.parametrize("true", [0.4, 0.85])
def test_random_labels_bring_the_expected_accuracy_to_the_truth(true):
    trust = FAR.with_labels(np.arange(400) < 400 * true, 0.7, 3)
    assert trust.accuracy(0.7, 3) == pytest.approx(true, abs=0.02)
    assert trust.accuracy_error < FAR.accuracy_error / 3


def test_the_summary_has_a_range_and_asks_for_labels():
    summary, share = tables(CALM)
    assert summary["accuracy_low"] < summary["expected_accuracy"] < summary["accuracy_high"]
    assert summary["trust"] in LEVELS[:2] and 20 <= summary["labels_needed"] <= 80
    assert "repeated_text" not in summary["warnings"]
    assert share["distinct_share"] == pytest.approx(share["share"], abs=1e-5)


def test_posts_in_an_unreadable_language_may_hide_as_many_more():
    spanish = [f"el servicio de la tienda {number} es muy lento y no me gusta para nada" for number in range(180)]
    clean, stray, mixed = (tables(CALM + spanish[:count])[0] for count in (0, 5, 180))
    assert stray["accuracy_low"] == pytest.approx(clean["accuracy_low"])
    assert mixed["n_unsupported_language"] == 180 and "mostly_other_language" not in mixed["warnings"]
    assert mixed["accuracy_low"] == pytest.approx(1 / 3 + (clean["accuracy_low"] - 1 / 3) / 10)
    assert mixed["trust"] == "low" and "language" in mixed["trust_reason"]


def test_unknown_words_are_put_down_to_a_language_that_only_the_encoder_reads():
    level, reason, advice = verdict(FAR, 0.8, 0.7, 3, ["encoder_only_language", "mostly_unknown_words"])
    assert level == "low" and "its language" in reason and advice.startswith("tollspark sample")


def test_a_viral_text_is_one_opinion_among_distinct_texts_and_is_warned_of():
    summary, share = tables(CALM + [f"RT @someone: {ANGRY}"] * 100)
    assert share["share"] > 0.35 and share["distinct_share"] == pytest.approx(tables(CALM)[1]["share"], abs=0.02)
    assert "repeated_text" in summary["warnings"]
    assert "repeated_text" in tables([ANGRY] * 150)[0]["warnings"]


def test_a_burst_of_near_copies_is_warned_of_also_on_one_day_of_many():
    burst = [f"{ANGRY} {synthetic.word('tag', number)}" for number in range(30)]
    assert "repeated_text" in tables(CALM + burst)[0]["warnings"]
    month = runs.texts(1500, (0.1, 0.3, 0.6), seed=4)
    assert "repeated_text" not in tables(month, 30)[0]["warnings"]
    month[:900:30] = burst
    assert "repeated_text" in tables(month, 30)[0]["warnings"]


def test_near_copies_are_those_that_share_most_words():
    texts = [*CALM[:50], *(f"{ANGRY} {synthetic.word(number)}" for number in range(20)), "ok", "OK", "fine", ""]
    groups = near_copies(texts, text_keys(texts))
    assert len(set(groups[50:70])) == 1 and groups[70] == groups[71]
    assert len(set(groups)) == 50 + 1 + 3
