"""What learning takes and gives for each target."""

from dataclasses import dataclass

from tollspark.learn.finishing import GivenLabels
from tollspark.learn.model import TargetModel
from tollspark.learn.outside import ScoreTable
from tollspark.learn.pooled import Pooled
from tollspark.stages.ensembles import Sampled, Sources
from tollspark.store.cache import Ref

# Validation is repeated for a target only if it shares this much of some source; less cannot sway it.
_LARGE_OVERLAP = 0.1


@dataclass(frozen=True)
class Target:
    sample: Sampled
    sources: Sources
    """The sources without the posts that this target also holds."""
    given: Ref[GivenLabels] | None = None
    tables: tuple[Ref[ScoreTable], ...] = ()


@dataclass(frozen=True)
class ModelRefs:
    model: Ref[TargetModel]
    pooled: Ref[Pooled]


def much_overlap(sources: Sources, remaining: Sources) -> bool:
    return any(
        name not in remaining or remaining[name].n_posts < (1 - _LARGE_OVERLAP) * source.n_posts
        for name, source in sources.items()
    )
