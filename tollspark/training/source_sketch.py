"""How much the sources have changed since a model was built, from a small sketch that the runs keep of them."""

from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.learn.sample import sample_order
from tollspark.store.cache import Cache
from tollspark.training.problems import Sources

_SKETCH_POSTS = 256
# A smaller source counts as this large, so that a handful of labels is always a small change.
_SMALLEST_SOURCE = 100


@stored("sourcesketch", "names sizes hashes")
@dataclass(frozen=True)
class SourceSketch:
    """A bottom-k sketch of each source: the lowest hashes of its texts with their labels, `sizes` (sources,) each."""

    names: list[str]
    sizes: np.ndarray
    hashes: np.ndarray

    @classmethod
    def of(cls, sources: Sources, cache: Cache) -> "SourceSketch":
        """Reads the samples one at a time."""
        samples = (cache.load(source.ref) for source in sources.values())
        lowest = [np.sort(sample_order(one.keys ^ one.labels.astype(np.int64), 0))[:_SKETCH_POSTS] for one in samples]
        return cls(list(sources), np.array(list(map(len, lowest)), np.int64), np.concatenate(lowest))

    def change_to(self, other: "SourceSketch") -> float:
        """The largest share of any one source's posts that were added, removed or relabelled."""
        before, after, nothing = self._by_source(), other._by_source(), np.zeros(0, np.int64)
        return max(_change(before.get(name, nothing), after.get(name, nothing)) for name in before | after)

    def _by_source(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, np.split(self.hashes, np.cumsum(self.sizes)[:-1]), strict=True))


def _change(*both: np.ndarray) -> float:
    # Above the last hash of a full sketch, nothing is known of that side.
    highest = min((one[-1] for one in both if len(one) == _SKETCH_POSTS), default=np.iinfo(np.int64).max)
    old, new = (one[one <= highest] for one in both)
    larger = max(len(old), len(new))
    return (larger - len(np.intersect1d(old, new))) / max(larger, _SMALLEST_SOURCE)
