"""Which themes each target gets. It keeps those that it has, so that a theme means the same from night to night."""

import numpy as np

from tollspark.core.settings import ThemeSettings
from tollspark.core.subjects import SEPARATOR
from tollspark.encoder.runtime import EncoderSpec, with_subjects
from tollspark.learn.terms import read_terms
from tollspark.learn.themes import POSTS_PER_THEME, fit_themes, keyword_themes, with_new_themes
from tollspark.model.themes import Themes
from tollspark.store.cache import fingerprint
from tollspark.training.embedding import first_posts, vectors_of
from tollspark.training.sample import Sample
from tollspark.training.tasks import TaskScheduler

MAX_POSTS = 10_000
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
    basis, posts = fingerprint(settings, list(settings.keywords)), sample.head(MAX_POSTS)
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
