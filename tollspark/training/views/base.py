"""What the registry asks of each view."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from tollspark.encoder.tuned import TunedWeights
from tollspark.execution.tasks import Call
from tollspark.learn.settings import Method
from tollspark.model.batch import Spec
from tollspark.model.views.base import View
from tollspark.store.cache import Cache, Ref
from tollspark.training.problems import Sampled
from tollspark.training.views import VIEWS, plan_class

if TYPE_CHECKING:
    from tollspark.training.targets import Training


class ViewPlan(ABC):
    """Finds and checks what the settings name for one view, and later prepares its trainers."""

    view: ClassVar[type[View] | None] = None
    """What its trainers add to a model."""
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


def plan_views(method: Method, n_classes: int, cache: Cache) -> list[ViewPlan]:
    """The plans of the views that the settings ask for, in the order of fitting."""
    return [plan(method, n_classes, cache) for plan in map(plan_class, VIEWS) if plan.is_on(method)]
