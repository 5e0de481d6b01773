"""Sequence classifiers that were trained elsewhere."""

from collections.abc import Mapping

from tollspark.encoder.classifier import ClassifierSpec
from tollspark.execution.tasks import Call
from tollspark.learn.settings import Method
from tollspark.learn.views.external import ClassifierTrainer
from tollspark.model.views.external import ClassifierView
from tollspark.store.cache import Cache
from tollspark.training.embedding import embed_samples, embedded_ref
from tollspark.training.problems import Sampled
from tollspark.training.targets import Training
from tollspark.training.views.base import ViewPlan


class ClassifierPlan(ViewPlan):
    """Finds each model in `outside.classifiers`."""

    view = ClassifierView

    def __init__(self, method: Method, n_classes: int, cache: Cache) -> None:
        self.named = {name: ClassifierSpec.of(name, method.encoder.max_tokens) for name in method.outside.classifiers}
        self.specs = list(self.named.values())

    @staticmethod
    def is_on(method: Method) -> bool:
        """Whether `outside.classifiers` names any."""
        return bool(method.outside.classifiers)

    def trainers(self, training: Training, posts: Mapping[str, Sampled]) -> dict[str, list[Call]]:
        """One per classifier, once it has scored the posts."""
        for spec in self.specs:
            embed_samples(training.scheduler, spec, posts.values())
        return {
            target: [
                Call("classifier", ClassifierTrainer, (name, spec, embedded_ref(spec, own)))
                for name, spec in self.named.items()
            ]
            for target, own in posts.items()
        }


PLAN = ClassifierPlan
