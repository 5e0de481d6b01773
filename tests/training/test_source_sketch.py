import numpy as np
import pytest

from tollspark.store.cache import Cache
from tollspark.training.refit import SourceSketch
from tollspark.training.sample import Sample, Sampled


@pytest.fixture
def sketch(tmp_path):
    def of(**labels):
        cache = Cache(str(tmp_path))
        samples = {name: Sample.of([f"{name} {n}" for n in range(len(own))], own) for name, own in labels.items()}
        return SourceSketch.of({name: Sampled(cache.add_value(one), len(one)) for name, one in samples.items()}, cache)

    return of


@pytest.mark.parametrize(("n_posts", "n_changed"), [(40, 3), (200, 50), (5000, 3), (5000, 1000)])
def test_the_change_is_the_share_of_relabelled_or_new_posts(sketch, n_posts, n_changed):
    before, other = np.zeros(n_posts, int), np.zeros(3000, int)
    expected = pytest.approx(n_changed / max(n_posts, 100), abs=0.01, rel=0.3)
    relabelled = sketch(a=(np.arange(n_posts) < n_changed).astype(int), b=other)
    assert sketch(a=before, b=other).change_to(relabelled) == expected
    assert sketch(a=before[n_changed:], b=other).change_to(sketch(a=before, b=other)) == expected


def test_a_new_or_lost_source_counts_however_large_the_others_are(sketch):
    one, two = sketch(a=np.zeros(5000, int)), sketch(a=np.zeros(5000, int), b=np.zeros(120, int))
    assert (one.change_to(two), two.change_to(one), one.change_to(one)) == (1, 1, 0)
