"""What training takes and gives for each target, and what it asks of each view beyond words."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from scipy import sparse

from tollspark.core.progress import Progress
from tollspark.core.settings import Method
from tollspark.encoder.checkpoint import TunedWeights
from tollspark.model.batch import Batch, Spec
from tollspark.model.linear import Pooled
from tollspark.model.predictor import Predictor, TargetModel
from tollspark.model.shares import Anchor
from tollspark.model.views import View
from tollspark.store.cache import Cache, Ref
from tollspark.training.problems import Problem
from tollspark.training.profiles import STARTER_PREFIX
from tollspark.training.sample import Sampled, ScoreTable, Sources, UserLabels
from tollspark.training.tasks import Call, TaskScheduler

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
    views: "Sequence[ViewPlan]"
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


class ViewPlan(ABC):
    """Finds and checks what the settings name for one view, and later prepares its trainers."""

    specs: Sequence[Spec] = ()
    """The pretrained models that executors will need."""
    inputs: Sequence[Ref] = ()
    """What else it read. A target is refitted when these or the specs change."""
    languages: Sequence[str] = ()
    """Those that its view reads even if no source is in them."""
    weights: Ref[TunedWeights] | None = None
    """Tuned weights that its views need beside the models, once it is `prepared`."""

    def __init__(self, method: Method, n_classes: int, cache: Cache) -> None:  # noqa: B027 (most plans need none)
        """Raises InputError for settings that cannot work."""

    @staticmethod
    @abstractmethod
    def is_on(method: Method) -> bool:
        """Whether the settings ask for this view."""

    def prepared(self, training: "Training") -> "ViewPlan":
        """This plan once it has learned what depends on the training's sources alone."""
        return self

    @abstractmethod
    def trainers(self, training: "Training", posts: Mapping[str, Sampled]) -> Mapping[str, list[Call]]:
        """For each target in `posts`, calls that each make a ViewTrainer. Costly work goes to the scheduler."""


@dataclass(frozen=True)
class TargetPosts:
    """The u posts that views are fitted on: the `used` (u,) places of a batch. The others cannot be read."""

    batch: Batch
    used: np.ndarray
    rows: sparse.csr_matrix
    """Their word features (u, N_FEATURES)."""
    foreign: np.ndarray
    """Which (u,) are in a language that the word model cannot read."""
    known: np.ndarray
    """The rank (u,) of the user's label, or NaN."""

    @property
    def keys(self) -> np.ndarray:
        """Their text keys (u,)."""
        return self.batch.keys[self.used]

    def take(self, which: np.ndarray) -> "TargetPosts":
        """Some of them, by a mask (u,)."""
        return TargetPosts(self.batch, self.used[which], self.rows[which], self.foreign[which], self.known[which])

    def log_odds(self, predictor: Predictor) -> np.ndarray:
        """A predictor's class-balanced log-odds (u, K) for them."""
        return predictor.combine(self.batch, self.used).log_odds


@dataclass(frozen=True)
class ViewFit:
    """What a trainer adds: a `view`, unless that earned no weight, and rows for `diagnostics/members`."""

    view: View | None
    members: Sequence[dict[str, Any]]
    warnings: Sequence[str] = ()
    model: TargetModel | None = None
    """The base's model, if the trainer changed it."""


class ViewTrainer(Protocol):
    """Holds what one view learned from the sources, or was given."""

    def fit(self, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
        """Fit the view to a target. `base` is the model so far, without the views that vote."""
