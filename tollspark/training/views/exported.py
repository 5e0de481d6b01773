"""Other teams' runs, whose pooled classifiers join in."""

from collections.abc import Mapping

from tollspark.execution.tasks import Call
from tollspark.learn.settings import Method
from tollspark.learn.views.external import Exported, ExportedTrainer, on_scale
from tollspark.store.cache import Cache
from tollspark.store.output import find_run
from tollspark.training.problems import Sampled
from tollspark.training.saved_models import Models
from tollspark.training.targets import Training
from tollspark.training.views.base import ViewPlan


class ExportedPlan(ViewPlan):
    """Reads each run in `outside.runs`."""

    def __init__(self, method: Method, n_classes: int, cache: Cache) -> None:
        self.inputs = [cache.add_value(_read(path, n_classes)) for path in method.outside.runs]

    @staticmethod
    def is_on(method: Method) -> bool:
        """Whether `outside.runs` names any."""
        return bool(method.outside.runs)

    def trainers(self, training: Training, posts: Mapping[str, Sampled]) -> dict[str, list[Call]]:
        """One per run, the same for every target."""
        return dict.fromkeys(posts, [Call("exported", ExportedTrainer, (ref,)) for ref in self.inputs])  # noqa: RUF024


def _read(path: str, n_classes: int) -> Exported:
    run = find_run(path)
    return Exported(path, on_scale(Models.of(run).pooled(run.manifest.fallback.pooled_id).linear, n_classes))


PLAN = ExportedPlan
