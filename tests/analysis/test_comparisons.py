from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from tests.report import runs
from tollspark.model.shares import between_targets
from tollspark.report.targets import read_targets


@pytest.mark.parametrize("truth", [(0.4, 0.6), (0.5, 0.3, 0.2), (0.1, 0.2, 0.4, 0.2, 0.1)])
def test_equal_targets_are_seldom_clearly_apart_and_unequal_ones_are(truth):
    generator = np.random.default_rng(0)

    def estimated(shares):
        found = generator.multinomial(200, shares) / 200
        errors = 1.645 * np.sqrt(found * (1 - found) / 200)
        return [
            {"share": one, "low": one - error, "high": one + error, "n_posts": 200 * one}
            for one, error in zip(found, errors, strict=True)
        ]

    clear = [between_targets(estimated(truth), estimated(truth))[-1].is_clear for _ in range(400)]
    assert 0.03 < np.mean(clear) < 0.14
    gloomy = (np.array(truth) + np.eye(len(truth))[0]) / 2
    assert between_targets(estimated(gloomy), estimated(truth))[-1].high < 0


@pytest.mark.parametrize(("later", "is_clear"), [((1 / 3,) * 3, False), ((0.7, 0.2, 0.1), True)])
def test_the_latest_week_is_compared_with_the_one_before_across_runs(tmp_path, later, is_clear):
    runs.build(tmp_path, {"phones": runs.texts(500)}, report_tables=False)
    texts, start = runs.texts(350, later, seed=1), runs.START + timedelta(10)
    run = runs.build(tmp_path, {"phones": texts}, days=7, start=start, report_tables=False)
    *classes, net = run.rows("comparisons")
    assert (net["first_day"], net["n_posts"], net["previous_n_posts"]) == (start.date(), 350, 350)
    assert net["difference"] == pytest.approx(classes[2]["difference"] - classes[0]["difference"])
    assert net["difference_low"] < later[2] - later[0] < net["difference_high"]
    assert net["clear"] == is_clear


def by_day(run, column, rank=0):
    return np.array([row[column] for row in run.rows("history/trends") if row["label_rank"] == rank])


def test_a_new_model_that_counts_otherwise_shows_no_swing_and_keeps_the_baseline(tmp_path):
    model, _ = runs.models(3)
    gloomy = replace(model, label_offsets=model.label_offsets + np.array([2.5, 0, 0]))
    first = runs.build(tmp_path, {"phones": runs.texts(600)}, days=2, report_tables=False)
    for night, mix in enumerate([(1 / 3,) * 3, (0.8, 0.1, 0.1)], 2):
        texts, start = runs.texts(600, mix, seed=night), runs.START + timedelta(night)
        run = runs.build(tmp_path, {"phones": texts}, days=1, start=start, model=gloomy, report_tables=False)
    assert by_day(run, "share_counted")[2] > by_day(first, "share_counted").mean() + 0.08
    np.testing.assert_allclose(by_day(run, "share")[:2].mean(), by_day(run, "share")[2], atol=0.05)
    np.testing.assert_allclose(by_day(run, "change")[:2], by_day(first, "change"), atol=5e-3)
    assert (by_day(run, "change_low") > 0).tolist() == [False, False, False, True]
    assert by_day(run, "change_low")[3] < 0.8 - 1 / 3 < by_day(run, "change_high")[3]
    net = [by_day(run, f"net_sentiment{end}") for end in ("_low", "", "_high")]
    np.testing.assert_allclose(net[1], by_day(run, "share", 2) - by_day(run, "share"))
    assert np.all(np.diff(net, axis=0) > 0)


def test_a_target_of_four_posts_is_neither_ranked_nor_clearly_apart(tmp_path):
    posts = {"tiny": runs.texts(4, (0, 0, 1)), "sad": runs.texts(300, (0.9, 0.05, 0.05)), "calm": runs.texts(300)}
    run = runs.build(tmp_path, posts, report_tables=False)
    calm, sad, tiny = read_targets(run, run.manifest)
    assert (calm.name, tiny.name, tiny.is_ranked) == ("calm", "tiny", False)
    assert 0 < tiny.net < 0.6
    assert calm.differs_from(sad) and not tiny.differs_from(sad)
