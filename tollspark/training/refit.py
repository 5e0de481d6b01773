"""Which model each target gets. A target keeps its model while it can, since any refit moves trends by itself."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from tollspark.core.scale import Scale
from tollspark.core.settings import RefitSettings
from tollspark.core.stored import stored
from tollspark.learn.similarity import HSimilarity
from tollspark.model.shares import MIN_RANDOM_ANSWERS
from tollspark.store.answers import MAX_LOADED
from tollspark.store.cache import Cache, fingerprint
from tollspark.store.models import Models, has_whole_model
from tollspark.store.output import Output
from tollspark.store.run import ModelEntry, RunFolder
from tollspark.text.features import FIRST_PAIR
from tollspark.training.profiles import similarity_words
from tollspark.training.sample import Answers, Sources, sample_order
from tollspark.training.search_terms import masks_grammar
from tollspark.training.targets import Target, Training

# Part of every stored basis: another value would refit all models.
_BASIS_VERSION = 1

_SKETCH_POSTS = 256
# A smaller source counts as this large, so that a handful of labels is always a small change.
_SMALLEST_SOURCE = 100

# With fewer posts, chance alone can look like drift.
_MIN_DRIFT_POSTS = 60
# Accuracy rises with the logarithm of the answers.
_ANSWER_GROWTH = 1.5


def sources_fingerprint(sources: Sources, scale: Scale) -> str:
    """A hash of the sources' samples and their scale."""
    return fingerprint({name: source.ref for name, source in sources.items()}, scale.values)


def fingerprints_of(training: Training, target: Target, scale: Scale) -> dict[str, str]:
    """A target's fingerprints, each under the name of the reason to refit when it changes. Code is not one."""
    shared, own = ({key: source.ref for key, source in group.items()} for group in (training.sources, target.sources))
    # A pretrained model's or a table's content can change while its name stays.
    members = [spec.checkpoint.digest for spec in training.specs], list(training.exported)
    return {
        "settings_changed": fingerprint(training.method.model_dump(exclude_defaults=True), _BASIS_VERSION),
        "sources_changed": sources_fingerprint(training.sources, scale),
        "labels_changed": fingerprint(target.labels),
        "overlap_changed": fingerprint(own) if own != shared else "",
        **({"members_changed": fingerprint(members, target.scores)} if training.has_views else {}),
        **({"teacher_changed": target.teacher} if target.teacher else {}),
        **({"lexicon_changed": fingerprint(target.own_words)} if target.own_words else {}),
        **({"filter_changed": target.filter_basis} if target.relevance else {}),
    }


@stored("sourcesketch", "names sizes hashes")
@dataclass(frozen=True)
class SourceSketch:
    """A bottom-k sketch of each source: the lowest hashes of its texts with their labels, `sizes` (sources,) each."""

    names: list[str]
    sizes: np.ndarray
    hashes: np.ndarray

    @classmethod
    def of(cls, sources: Sources, cache: Cache) -> "SourceSketch":
        """Reads the samples one at a time."""
        samples = (cache.load(source.ref) for source in sources.values())
        lowest = [np.sort(sample_order(one.keys ^ one.labels.astype(np.int64), 0))[:_SKETCH_POSTS] for one in samples]
        return cls(list(sources), np.array(list(map(len, lowest)), np.int64), np.concatenate(lowest))

    def change_to(self, other: "SourceSketch") -> float:
        """The largest share of any one source's posts that were added, removed or relabelled."""
        before, after, nothing = self._by_source(), other._by_source(), np.zeros(0, np.int64)
        return max(_change(before.get(name, nothing), after.get(name, nothing)) for name in before | after)

    def _by_source(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, np.split(self.hashes, np.cumsum(self.sizes)[:-1]), strict=True))


def _change(*both: np.ndarray) -> float:
    # Above the last hash of a full sketch, nothing is known of that side.
    highest = min((one[-1] for one in both if len(one) == _SKETCH_POSTS), default=np.iinfo(np.int64).max)
    old, new = (one[one <= highest] for one in both)
    larger = max(len(old), len(new))
    return (larger - len(np.intersect1d(old, new))) / max(larger, _SMALLEST_SOURCE)


@dataclass(frozen=True)
class Assignment:
    """The model that a target is scored with in this run, and how it came by it."""

    entry: ModelEntry
    read: Callable[[str], bytes]
    """Gives the bytes of the model and of its pooled classifier, by id."""
    status: str
    """`new`, `kept`, `replaced`, or `pooled`."""
    reason: str | None = None
    last: RunFolder | None = None
    """The run that holds the target's last model and themes."""
    themes: str | None = None
    """The id of its themes, once they are in the run's `models/`."""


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
    target: Target, basis: dict[str, str], holder: RunFolder, settings: RefitSettings, cache: Cache
) -> str | None:
    """Why the holder's model will not do, or None."""
    entry = holder.manifest.models[target.name]
    if not entry.basis:
        return "had_no_own_model"
    if entry.method_version == 1:
        return "overrated_accuracy"
    for reason, current in basis.items():
        if current and entry.basis.get(reason) != current:
            return reason
    for reason in sorted({"lexicon_changed", "filter_changed"} & entry.basis.keys() - basis.keys()):
        return reason
    if target.sample.n_posts >= settings.growth * entry.n_posts:
        return "grown"
    if not has_whole_model(holder, entry):
        return "model_damaged"
    if target.n_answers >= max(_ANSWER_GROWTH * entry.n_answers, entry.n_answers + MIN_RANDOM_ANSWERS):
        return "more_answers"
    if (earlier := Models.of(holder).target(entry.model_id).answers) is not None:
        kept = cache.load(target.standing).keys if target.standing else np.zeros(0, np.int64)
        # Past the limit on what is read, the oldest answers go without having been dropped.
        if len(kept) < MAX_LOADED / 2 and not np.isin(earlier.keys, kept).all():
            return "answers_dropped"
    if masks_grammar(Models.of(holder).target(entry.model_id).names):
        return "masked_negator"
    if min(target.sample.n_posts, entry.n_posts) >= _MIN_DRIFT_POSTS:
        then = Models.of(holder).target(entry.model_id).adapted_on
        now = similarity_words(cache.load(target.sample.ref), entry.feature_version)
        if then is not None and HSimilarity(FIRST_PAIR).between(then, now) < settings.drift:
            return "drifted"
    return None


def has_learned(run: RunFolder, entry: ModelEntry, user_labels: Answers | None, others: frozenset[int] | None) -> bool:
    """Whether the model was given each of these labels, and none for a text whose key is not among `others` either.

    With None for `others`, it may have been given any further labels.
    """
    if not has_whole_model(run, entry):
        return user_labels is None
    model = Models.of(run).target(entry.model_id)
    learned = set(zip(model.user_keys, model.user_ranks, strict=True))
    present = set(zip(user_labels.posts.keys, user_labels.posts.labels, strict=True)) if user_labels else set()
    return learned >= present and (others is None or others.issuperset(key for key, _ in learned - present))
