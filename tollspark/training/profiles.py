"""From collections' profiles to the members that a target will have."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tollspark.core.settings import MemberSettings, SelectionSettings
from tollspark.core.stored import stored
from tollspark.learn.pivots import PivotStatistics, terms_of, words_of
from tollspark.learn.selection import Choice, choose_sources, merge_small
from tollspark.learn.similarity import BLOCK_POSTS, MAX_BLOCKS, HSimilarity
from tollspark.text.features import FEATURE_VERSION, FIRST_PAIR
from tollspark.training.sample import Sample
from tollspark.training.word_classifier import class_mix

# Only a really similar source says anything about a target's class mix.
_MIX_POWER = 8
_PROFILE_TERMS = 5000
SIBLING_SIMILARITY, _SIBLING_POSTS, _CLOSE = (0.5, 0.8), 1000, 0.3
STARTER_PREFIX = "starter: "
"""Begins the name of each source that is part of the bundled starter set."""


def similarity_words(sample: Sample, version: int = FEATURE_VERSION) -> sparse.csr_matrix:
    """The rows that H-similarity reads."""
    return words_of(sample.head(BLOCK_POSTS * MAX_BLOCKS, len(sample.content)).collection(version=version).rows)[
        :, :FIRST_PAIR
    ]


@stored("profile")
@dataclass(frozen=True)
class Profile:
    """What selection needs to know of a collection."""

    statistics: PivotStatistics
    class_counts: np.ndarray
    words: sparse.csr_matrix


def profile_of(sample: Sample, n_classes: int) -> Profile:
    """The profile of a source's or a target's sample."""
    labels = sample.labels if len(sample.labels) else None
    statistics = PivotStatistics.of(terms_of(sample.collection().rows), labels, n_classes).most_frequent(_PROFILE_TERMS)
    return Profile(statistics, np.bincount(sample.labels, minlength=n_classes), similarity_words(sample))


@stored("selection")
@dataclass(frozen=True)
class Selection:
    """Each source's similarity to a target, the chosen ones, and the class mix (K,) of the most similar."""

    similarities: dict[str, float]
    choices: list[Choice]
    """`source` counts along `similarities`."""
    groups: list[list[str]]
    """The sources of each member."""
    member_similarities: list[float]
    expected_mix: np.ndarray
    closeness: float = 0.0
    """From 0 to 1: how far some large source is a sibling of the target."""

    @property
    def real_similarities(self) -> list[float]:
        """Those of the user's sources. Resembling model-written posts says little of how right the labels are."""
        return [value for name, value in self.similarities.items() if not name.startswith(STARTER_PREFIX)]

    @property
    def siblings(self) -> list[str]:
        """The chosen sources that are all but in the target's own domain."""
        chosen = dict.fromkeys(name for group in self.groups for name in group if self.closeness >= _CLOSE)
        return [name for name in chosen if self.similarities[name] > SIBLING_SIMILARITY[0]]

    def describe(self) -> dict[str, Any]:
        """The selection as plain values, for a model's diagnostics."""
        names = list(self.similarities)
        chosen = [
            {"source": names[choice.source], "complementarity": choice.complementarity, "filled": choice.filled}
            for choice in self.choices
        ]
        return {"similarities": self.similarities, "chosen": chosen, "groups": self.groups}


def plan_members(
    sources: Mapping[str, Profile], target: Profile, selection: SelectionSettings, members: MemberSettings, seed: int
) -> Selection:
    """Choose a target's sources by their profiles, and group the small ones into members."""
    names, profiles, measure = list(sources), list(sources.values()), HSimilarity(FIRST_PAIR)
    similarities = np.array([measure.between(profile.words, target.words) for profile in profiles])
    choices = choose_sources(
        similarities,
        lambda source: profiles[source].statistics.frequent_with(target.statistics, members.n_pivots),
        selection.n_sources,
        selection.min_complementarity,
        selection.strategy,
        seed,
    )
    counts = np.array([profile.class_counts for profile in profiles])
    sizes = counts.sum(axis=1)
    groups = merge_small([choice.source for choice in choices], similarities, sizes, selection.merge_below)
    if members.combinations:
        subsets = (itertools.combinations(groups, size + 1) for size in range(len(groups)))
        groups = [list(itertools.chain(*subset)) for subset in itertools.chain(*subsets)]

    relevance = np.maximum(similarities, 1e-3) ** _MIX_POWER * np.sqrt(sizes)
    vouching = np.minimum(sizes / _SIBLING_POSTS, 1) * [not name.startswith(STARTER_PREFIX) for name in names]
    return Selection(
        dict(zip(names, similarities.tolist(), strict=True)),
        choices,
        [[names[source] for source in group] for group in groups],
        [float(np.average(similarities[group], weights=sizes[group])) for group in groups],
        np.average(class_mix(counts, class_mix(counts.sum(axis=0))), axis=0, weights=relevance),
        float(np.max(np.interp(similarities, SIBLING_SIMILARITY, (0, 1)) * vouching)),
    )
