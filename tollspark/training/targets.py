"""What learning takes and gives for each target."""

from dataclasses import dataclass

from tollspark.learn.sample import UserLabels
from tollspark.learn.views.external import ScoreTable
from tollspark.model.pooled import Pooled
from tollspark.model.target import TargetModel
from tollspark.store.cache import Ref
from tollspark.training.problems import Sampled, Sources

# Validation is repeated for a target only if it shares this much of some source; less cannot sway it.
_LARGE_OVERLAP = 0.1


@dataclass(frozen=True)
class Target:
    sample: Sampled
    sources: Sources
    """The sources without the posts that this target also holds."""
    user_labels: Ref[UserLabels] | None = None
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
