"""Tables of scores that some outside model gave to a target's posts."""

from collections.abc import Mapping

from tollspark.execution.tasks import Call
from tollspark.learn.settings import Method
from tollspark.learn.views.external import TableTrainer
from tollspark.model.views.external import TableView
from tollspark.training.problems import Sampled
from tollspark.training.targets import Training
from tollspark.training.views.base import ViewPlan


class TablePlan(ViewPlan):
    """Tables name posts by id, so the sample stage has already matched them to each target."""

    view = TableView

    @staticmethod
    def is_on(method: Method) -> bool:
        """Whether `outside.tables` names any."""
        return bool(method.outside.tables)

    def trainers(self, training: Training, posts: Mapping[str, Sampled]) -> dict[str, list[Call]]:
        """One per table."""
        return {name: [Call("table", TableTrainer, (ref,)) for ref in training.targets[name].tables] for name in posts}


PLAN = TablePlan
