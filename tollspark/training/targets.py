"""What training takes and gives for each target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tollspark.core.progress import Progress
from tollspark.encoder.tuned import TunedWeights
from tollspark.execution.tasks import TaskScheduler
from tollspark.learn.profiles import STARTER_PREFIX
from tollspark.learn.quantification import Anchor
from tollspark.learn.sample import UserLabels
from tollspark.learn.settings import Method
from tollspark.learn.views.external import ScoreTable
from tollspark.model.pooled import Pooled
from tollspark.model.target import TargetModel
from tollspark.store.cache import Cache, Ref
from tollspark.training.problems import Problem, Sampled, Sources
from tollspark.training.views.base import ViewPlan

# Validation is repeated for a target only if it shares this much of some source; less cannot sway it.
_LARGE_OVERLAP = 0.1


@dataclass(frozen=True)
class Target:
    """A target's sample, and all that it may learn from."""

    sample: Sampled
    sources: Sources
    """The sources without the posts that this target also holds."""
    user_labels: Ref[UserLabels] | None = None
    tables: tuple[Ref[ScoreTable], ...] = ()
    anchor: Ref[Anchor] | None = None
    """Its shares by the model that is being replaced, if that one sees a swing."""


@dataclass(frozen=True)
class ModelRefs:
    """Where the cache holds a model and its pooled classifier, and its encoder's tuned weights if it has any."""

    model: Ref[TargetModel]
    pooled: Ref[Pooled]
    weights: Ref[TunedWeights] | None = None

    @property
    def tuned_id(self) -> str | None:
        """The id of the tuned weights among a run's models."""
        return f"tuned-{self.weights.key}" if self.weights else None

    def reader(self, cache: Cache) -> Callable[[str], bytes]:
        """Gives the bytes of each of these by its id, as a run stores them."""

        def read(file_id: str) -> bytes:
            if self.weights and file_id == self.tuned_id:
                return cache.load(self.weights).read(file_id)
            return cache.read(self.model if file_id == self.model.key else self.pooled)

        return read


@dataclass(frozen=True)
class Training:
    """What the steps of training share: the targets that need a model, and the means to fit them."""

    scheduler: TaskScheduler
    sources: Sources
    targets: Mapping[str, Target]
    n_classes: int
    method: Method
    views: Sequence[ViewPlan]
    progress: Progress
    unreliable: Mapping[str, str] = field(default_factory=dict)
    """The sources that were left out, because their labels look `random` or `inverted`."""

    @property
    def starter(self) -> Literal["alone", "joined"] | None:
        """`alone` if the starter set is all of the sources, `joined` if it is part of them, or else None."""
        bundled = [name.startswith(STARTER_PREFIX) for name in self.sources]
        return "alone" if all(bundled) else "joined" if any(bundled) else None

    def problem(self, name: str) -> Problem:
        """A target's word model, as a problem. No other view's settings are part of it, so they cost no retraining."""
        return Problem(
            self.targets[name].sample, self.targets[name].sources, self.n_classes, self.method.words_only(), name
        )

    @property
    def problems(self) -> list[Problem]:
        """In the order of `targets`."""
        return [self.problem(name) for name in self.targets]

    def validation_sources(self, name: str) -> Sources:
        """All sources, unless the target holds so much of one that validating on it would flatter the target."""
        own = self.targets[name].sources
        overlaps = any(
            source not in own or own[source].n_posts < (1 - _LARGE_OVERLAP) * whole.n_posts
            for source, whole in self.sources.items()
        )
        return own if overlaps else self.sources
