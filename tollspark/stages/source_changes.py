"""Telling a slight change of the sources, which replaces no model, from a real one."""

import functools

from tollspark.core.errors import InputError
from tollspark.stages.job import Job
from tollspark.stages.sample.plan import Plan
from tollspark.store.cache import Ref
from tollspark.store.codec import pack, unpack
from tollspark.training.source_sketch import SourceSketch


class SourceChanges:
    """Compares tonight's sources, whose fingerprint is `current`, with earlier ones. It keeps the sketches in the run.

    A model is compared with the sources that it was built from, so slight changes add up over the nights.
    """

    def __init__(self, job: Job, plan: Plan, current: str) -> None:
        self._job, self._plan, self._current = job, plan, current
        self.is_slight = functools.cache(self._is_slight)
        if plan.sources:
            if not job.cache.has(ref := Ref(SourceSketch, current)):
                job.cache.write(ref, pack(SourceSketch.of(plan.sources, job.cache)))
            self._sketch = job.cache.load(ref)
            job.run.write_model(f"sources-{current}", job.cache.read(ref), job.previous)

    def _is_slight(self, earlier: str | None) -> bool:
        job, name = self._job, f"sources-{earlier}"
        if earlier == self._current or not (self._plan.sources and job.config.refit.source_change):
            return False
        runs = map(job.output.run, reversed(job.earlier))
        holder = next((run for run in runs if run.files.info(run.model_path(name))), None)
        if holder is None or holder.scale != self._plan.scale:
            return False
        try:
            sketch = unpack(content := holder.read_model(name), SourceSketch, holder.model_path(name))
        except InputError:
            return False
        job.run.write_model(name, content, holder)
        return sketch.change_to(self._sketch) <= job.config.refit.source_change
