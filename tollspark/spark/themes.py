"""Which themes each target gets. It keeps those that it has, so that a theme means the same from night to night."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tollspark.core.errors import InputError, some
from tollspark.core.settings import ThemeSettings
from tollspark.core.subjects import SEPARATOR
from tollspark.encoder.runtime import EncoderSpec, with_subjects
from tollspark.learn.terms import read_terms
from tollspark.learn.themes import POSTS_PER_THEME, fit_themes, keyword_themes, with_new_themes
from tollspark.llm.endpoint import Endpoint
from tollspark.llm.question import NamingPrompt
from tollspark.model.themes import OTHER, Themes
from tollspark.model.views import EncoderView
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.store.cache import fingerprint
from tollspark.store.codec import pack
from tollspark.store.models import Models
from tollspark.store.run import RunFolder
from tollspark.training.embedding import first_posts, vectors_of
from tollspark.training.sample import Sample
from tollspark.training.targets import Target
from tollspark.training.tasks import TaskScheduler

_MAX_POSTS = 10_000
# Themes from too few posts to have their full number are fitted again, once the sample is so many times as large.
_GROWTH = 5
# With an encoder that read fewer posts than this, and not all, words alone know the target better.
_FEW_VECTORS = 1000
_MAX_SUBJECTS = 50


def themes_for(
    name: str,
    sample: Sample,
    before: Themes | None,
    settings: ThemeSettings,
    seed: int,
    run_id: str,
    encoder: tuple[TaskScheduler, EncoderSpec, int] | None = None,
) -> Themes:
    """The themes that the target had `before`, with any new subject of its sample, or else newly fitted ones.

    `encoder` says where to find its vectors, and of how many of the sample's first posts.
    """
    basis, posts = fingerprint(settings, list(settings.keywords)), sample.head(_MAX_POSTS)
    own, subjects = keyword_themes(settings, run_id, basis), set(posts.subject_list or ())
    before = before if before and before.settings == basis else None
    if not settings.count:
        return before or own
    names = [name, *SEPARATOR.join(subjects).split(SEPARATOR) * (len(subjects) <= _MAX_SUBJECTS)]
    if before and before.n_fitted and not before.n_posts < min(POSTS_PER_THEME * settings.count, len(posts) / _GROWTH):
        return with_new_themes(before, read_terms(posts.texts, names), settings.count)
    vectors: np.ndarray | None = None
    if encoder and encoder[2] >= min(len(posts), _FEW_VECTORS):
        posts = first_posts(posts, encoder[2])
        vectors = vectors_of(*encoder[:2], with_subjects(posts.texts.to_pylist(), posts.subject_list))
    fitted = fit_themes(own, read_terms(posts.texts, names), settings.count, seed, vectors)
    return fitted if fitted.n_fitted or before is None else before


def assign_themes(job: Job, posts: Posts, targets: Mapping[str, Target]) -> None:
    """Give each target the themes that its last run had, or new ones from its sample."""
    settings = job.config.themes
    if not (settings.count or settings.keywords) or _column_is_taken(job, posts):
        return
    for name, assignment in job.models.items():
        before, encoder = None if job.request.refit else _saved(job, name, assignment.last), None
        # A model that was trained just now has left its encoder's vectors in the cache.
        if assignment.status != "kept" and job.config.encoder.model:
            ensemble = Models(assignment.read).target(assignment.entry.model_id).ensemble
            specs = [view.spec for view in ensemble.views if isinstance(view, EncoderView)] if ensemble else []
            encoder = (job.scheduler, specs[0], job.config.encoder.target_posts) if specs else None
        sample = job.cache.load(targets[name].sample.ref)
        themes = themes_for(name, sample, before, settings, job.config.seed, job.run.id, encoder)
        _save(job, name, _named_by_llm(job, name, themes) if themes.since == job.run.id else themes)


def _named_by_llm(job: Job, target: str, themes: Themes) -> Themes:
    """Newly learned themes get their names from the endpoint, if that has answered tonight."""
    if not (job.config.llm.url and job.llm and job.llm.answers and themes.n_fitted):
        return themes
    first, names = len(themes.keywords), list(themes.names)
    reply = Endpoint(job.config.llm, retries=0).call(
        NamingPrompt(themes.words[first:], job.config.llm.about_of(target))
    )
    job.llm = job.llm.plus(calls=1, input_tokens=reply.tokens[0], output_tokens=reply.tokens[1])
    for place, name in reply.ranks.items():
        if name not in (*names, OTHER):
            names[first + place] = str(name)
    return replace(themes, names=names)


def use_saved_themes(job: Job, posts: Posts, saved: RunFolder) -> None:
    """Give each target the themes that stand beside its model."""
    if _column_is_taken(job, posts):
        return
    copy_themes(job, job.models)
    if saved.manifest.themes and (without := [name for name, one in job.models.items() if not one.themes]):
        job.warnings.append(f"Run {saved.id} has no themes for {some(without)}. `tollspark run` would find some.")


def copy_themes(job: Job, names: Iterable[str]) -> None:
    """Copy these targets' themes from their last runs, where they have any."""
    for name in names:
        if themes := _saved(job, name, job.models[name].last):
            _save(job, name, themes)


def _saved(job: Job, name: str, run: RunFolder | None) -> Themes | None:
    if run is None or name not in run.manifest.themes:
        return None
    try:
        return Models.of(run).themes(run.manifest.themes[name])
    except InputError as error:
        job.warnings.append(f"The saved themes of {name} were not used. {error}")
        return None


def _save(job: Job, name: str, themes: Themes) -> None:
    one = f"themes-{fingerprint(content := pack(themes))}"
    job.run.write_model(one, content, job.previous)
    job.models[name] = replace(job.models[name], themes=one)


def _column_is_taken(job: Job, posts: Posts) -> bool:
    if taken := "theme" in map(str.lower, posts.rules.kept_types):
        job.warnings.append(
            "input.keep_columns names `theme`, so scores/ has your column and the run has no themes of its own. "
            "Rename the column in the input to have both."
        )
    return taken
