import numpy as np
import pytest

from tests import synthetic
from tollspark.training.answers import joined, member_factors, most_telling, spread_over
from tollspark.training.sample import Answers, Collection, Sample


@pytest.mark.parametrize("seed", range(3))
def test_every_prefix_holds_each_day_in_proportion(seed):
    days = np.random.default_rng(seed).choice(4, 1000, p=[0.6, 0.3, 0.09, 0.01])
    counts = np.cumsum(np.eye(4)[days[spread_over(days.tolist())]], axis=0)
    assert np.abs(counts - np.outer(np.arange(1, 1001), np.bincount(days) / 1000)).max() < 3


def test_answers_find_the_member_that_knows_and_the_one_that_guesses():
    labels, exact = synthetic.calibrated_log_odds(2000, (0.7, 0.2, 0.1), 1.5)
    noise = np.random.default_rng(1).normal(size=exact.shape)
    np.testing.assert_allclose(member_factors(np.array([exact / 1.3, noise]), labels), [1.3, 0], atol=0.12)


def test_doubtful_posts_and_those_with_many_copies_are_asked_first():
    rows, unknown = Collection.of(synthetic.posts(40, "phones")[0]).rows, np.full(40, np.nan)
    log_odds, merit = np.outer(np.linspace(-4, 4, 40), [-0.5, 0.5]), np.ones(40)
    merit[[19, 3]] = 0, 500
    assert most_telling(rows, log_odds, unknown, merit, 2).tolist() == [3, 20]
    assert sorted(most_telling(rows, log_odds, unknown, merit, 99)) == [*range(19), *range(20, 40)]


@pytest.mark.parametrize("random", [True, False])
def test_people_outrank_the_model_and_their_random_labels_measure_its_bias(random):
    texts, labels = synthetic.posts(2000, "phones", (0.3, 0.4, 0.3))
    gloomy = np.where((labels == 1) & (np.arange(2000) % 2 == 0), 0, labels)
    model = Answers(posts=Sample.of(texts, gloomy), random=np.ones(2000, bool), bias=0.11)
    both = joined(Answers(posts=Sample.of(texts[:200], labels[:200]), random=np.full(200, random)), model, 3)
    np.testing.assert_array_equal(both.posts.labels, [*labels[:200], *gloomy[200:]])
    if random:
        found = np.bincount(both.posts.labels) / 2000 + both.shift
        np.testing.assert_allclose(found, np.bincount(labels) / 2000, atol=0.04)
    assert (both.shift is not None, both.bias < 0.05) == (random, random)
