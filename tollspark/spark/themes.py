"""Putting each target's themes in the run."""

from collections.abc import Mapping
from dataclasses import replace

from tollspark.core.errors import InputError, some
from tollspark.model.themes import Themes
from tollspark.model.views import EncoderView
from tollspark.spark.job import Job
from tollspark.spark.plan import Plan
from tollspark.spark.posts import Posts
from tollspark.spark.train import Assignments
from tollspark.store.cache import fingerprint
from tollspark.store.codec import pack
from tollspark.store.models import Models
from tollspark.store.output import Output
from tollspark.store.run import RunFolder
from tollspark.training.refit import last_holders
from tollspark.training.themes import themes_for


def with_themes(
    job: Job, assignments: Assignments, posts: Posts, plan: Plan, holders: Mapping[str, RunFolder]
) -> Assignments:
    """Give each target the themes that its last run, in `holders`, had, or new ones from its sample."""
    settings, ids = job.config.themes, {}
    if not (settings.count or settings.keywords) or _column_is_taken(job, posts):
        return assignments
    for name, assignment in assignments.targets.items():
        before, encoder = None if job.request.refit else _saved(job, name, holders.get(name)), None
        # A model that was trained just now has left its encoder's vectors in the cache.
        if assignment.status != "kept" and job.config.encoder.model:
            ensemble = Models(assignment.read).target(assignment.entry.model_id).ensemble
            specs = [view.spec for view in ensemble.views if isinstance(view, EncoderView)] if ensemble else []
            encoder = (job.scheduler, specs[0], job.config.encoder.target_posts) if specs else None
        sample = job.cache.load(plan.targets[name].sample.ref)
        ids[name] = _save(job, themes_for(name, sample, before, settings, job.config.seed, job.run.id, encoder))
    return replace(assignments, themes=ids)


def with_saved_themes(
    job: Job, assignments: Assignments, posts: Posts, saved: RunFolder, history: Output | None
) -> Assignments:
    """Give each target the themes of a saved run, or of an earlier one in its `history`."""
    if _column_is_taken(job, posts):
        return assignments
    others = last_holders(history, saved.id, assignments.targets.keys() - saved.manifest.models) if history else {}
    ids = copy_themes(job, {name: others.get(name, saved) for name in assignments.targets})
    if saved.manifest.themes and (without := [name for name in assignments.targets if name not in ids]):
        job.warnings.append(f"Run {saved.id} has no themes for {some(without)}. `tollspark run` would find some.")
    return replace(assignments, themes=ids)


def copy_themes(job: Job, holders: Mapping[str, RunFolder]) -> dict[str, str]:
    """Copy each target's themes from the run that holds them, if it has any. Return their ids."""
    return {name: _save(job, themes) for name, run in holders.items() if (themes := _saved(job, name, run))}


def _saved(job: Job, name: str, run: RunFolder | None) -> Themes | None:
    if run is None or name not in run.manifest.themes:
        return None
    try:
        return Models.of(run).themes(run.manifest.themes[name])
    except InputError as error:
        job.warnings.append(f"The saved themes of {name} were not used. {error}")
        return None


def _save(job: Job, themes: Themes) -> str:
    one = f"themes-{fingerprint(content := pack(themes))}"
    job.run.write_model(one, content, job.previous)
    return one


def _column_is_taken(job: Job, posts: Posts) -> bool:
    if taken := "theme" in map(str.lower, posts.rules.kept_types):
        job.warnings.append(
            "input.keep_columns names `theme`, so scores/ has your column and the run has no themes of its own. "
            "Rename the column in the input to have both."
        )
    return taken
