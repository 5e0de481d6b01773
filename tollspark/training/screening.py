"""Leaving out the sources whose labels look random or inverted."""

from dataclasses import replace

from tollspark.execution.tasks import Task
from tollspark.learn.screening import screen
from tollspark.training.problems import Sources
from tollspark.training.targets import Training


def screened(training: Training) -> Training:
    """The training without its unreliable sources, which it then names. No target has a say."""
    if not training.method.selection.screen_labels or len(training.sources) < 2:
        return training
    task = Task("screen the sources", screen, ({name: one.ref for name, one in sorted(training.sources.items())},))
    training.scheduler.build([task], training.scheduler.adapter)
    unreliable = training.scheduler.require(task.result).unreliable

    def reliable(sources: Sources) -> Sources:
        # A target that holds the posts of every reliable source has only the others to learn from.
        return {name: source for name, source in sources.items() if name not in unreliable} or sources

    targets = {name: replace(target, sources=reliable(target.sources)) for name, target in training.targets.items()}
    return replace(training, sources=reliable(training.sources), targets=targets, unreliable=unreliable)
