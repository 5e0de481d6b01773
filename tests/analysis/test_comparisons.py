from datetime import timedelta

import numpy as np
import pytest

from tests.report import runs
from tollspark.analysis.comparisons import between_targets


@pytest.mark.parametrize("truth", [(0.4, 0.6), (0.5, 0.3, 0.2), (0.1, 0.2, 0.4, 0.2, 0.1)])
def test_equal_targets_are_seldom_clearly_apart_and_unequal_ones_are(truth):
    generator = np.random.default_rng(0)

    def estimated(shares):
        found = generator.multinomial(200, shares) / 200
        errors = 1.645 * np.sqrt(found * (1 - found) / 200)
        return [
            {"share": one, "low": one - error, "high": one + error} for one, error in zip(found, errors, strict=True)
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
