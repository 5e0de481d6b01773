"""Which model each target gets. A target keeps its model while it can, since any refit moves trends by itself."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from tollspark.learn.algorithms.similarity import HSimilarity
from tollspark.learn.profiles import similarity_words
from tollspark.learn.quantification import Anchor
from tollspark.learn.sample import UserLabels
from tollspark.learn.settings import RefitSettings
from tollspark.learn.views.search_terms import masks_grammar
from tollspark.model.batch import OK
from tollspark.store.cache import Cache, Ref
from tollspark.store.manifest import ModelEntry
from tollspark.store.output import Output
from tollspark.store.run import RunFolder
from tollspark.text.features import FIRST_PAIR
from tollspark.training.saved_models import Models, has_whole_model
from tollspark.training.targets import Target

# With fewer posts, chance alone can look like drift.
_MIN_DRIFT_POSTS = 60


@dataclass(frozen=True)
class Assignment:
    """The model that a target is scored with in this run, and how it came by it."""

    entry: ModelEntry
    read: Callable[[str], bytes]
    """Gives the bytes of the model and of its pooled classifier, by id."""
    status: str
    """`new`, `kept`, `replaced`, or `pooled`."""
    reason: str | None = None
    replaces: RunFolder | None = None
    """The run that holds the model that this one replaces."""


def last_holders(output: Output, before: str, names: Collection[str]) -> dict[str, RunFolder]:
    """For each collection, the newest earlier run that has a model for it. A target may skip some nights."""
    holders: dict[str, RunFolder] = {}
    for run_id in reversed(output.published()):
        if len(holders) == len(names):
            break
        if run_id < before and (run := output.run(run_id)).is_whole():
            holders = {name: run for name in output.collections_of(run_id) if name in names} | holders
    return holders


def refit_reason(
    name: str, target: Target, basis: dict[str, str], holder: RunFolder, settings: RefitSettings, cache: Cache
) -> str | None:
    """Why the holder's model will not do, or None."""
    entry = holder.manifest.models[name]
    if not entry.basis:
        return "had_no_own_model"
    if entry.method_version == 1:
        return "overrated_accuracy"
    for reason, current in basis.items():
        if current and entry.basis.get(reason) != current:
            return reason
    if target.sample.n_posts >= settings.growth * entry.n_posts:
        return "grown"
    if not has_whole_model(holder, entry):
        return "model_damaged"
    if masks_grammar(Models.of(holder).target(entry.model_id).names):
        return "masked_negator"
    if min(target.sample.n_posts, entry.n_posts) >= _MIN_DRIFT_POSTS:
        then = Models.of(holder).target(entry.model_id).adapted_on
        now = similarity_words(cache.load(target.sample.ref), entry.feature_version)
        if then is not None and HSimilarity(FIRST_PAIR).between(then, now) < settings.drift:
            return "drifted"
    return None


def has_learned(run: RunFolder, entry: ModelEntry, user_labels: UserLabels | None, others: set[int] | None) -> bool:
    """Whether the model was given each of these labels, and none for a text whose key is not among `others` either.

    With None for `others`, it may have been given any further labels.
    """
    if not has_whole_model(run, entry):
        return user_labels is None
    model = Models.of(run).target(entry.model_id)
    learned = set(zip(model.user_keys, model.user_ranks, strict=True))
    present = set(zip(user_labels.posts.keys, user_labels.posts.labels, strict=True)) if user_labels else set()
    return learned >= present and (others is None or others.issuperset(key for key, _ in learned - present))


def carried_anchor(name: str, target: Target, holder: RunFolder, cache: Cache) -> Ref[Anchor] | None:
    """The sample's shares by the holder's model, if that sees a swing. A fresh estimate would flatten it."""
    predictor = Models.of(holder).open(holder.manifest.models[name].model_id)
    found, estimator = (
        predictor.predict(cache.load(target.sample.ref).batch(), use_budget=False),
        predictor.model.estimator,
    )
    counted = found.status == OK
    group = np.bincount(found.ranks[counted], minlength=len(estimator.shares)), found.probabilities[counted].sum(axis=0)
    _, low, high = estimator.change(*group)
    if estimator.quantifier is None or not ((low > 0) | (high < 0)).any():
        return None
    shares, spread = estimator.estimate(*group).value, (high - low) / 2
    return cache.add_value(Anchor(shares, np.hypot(estimator.error, spread)))
