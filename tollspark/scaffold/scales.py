"""One scale for all sources, and the label maps that bring each to it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tollspark.core.errors import InputError
from tollspark.core.scale import (
    MAX_CLASSES,
    Scale,
    canonical,
    has_known_order,
    infer_scale,
    nested_ranges,
    usual_spellings,
)
from tollspark.inputs.settings import InputSettings
from tollspark.scaffold.survey import Survey

_POLARITIES = {-1: "negative", 0: "neutral", 1: "positive"}
_MIDDLE = re.compile(r"ne[ui]?tr|^(neither|none|no (emotion|sentiment|opinion)|indifferent|average|ok|okay|meh)\b")
_USUALLY_IGNORED = {canonical(label) for label in InputSettings().ignore_labels}

Span = tuple[float, float]
"""The ends of a scale of numbers."""


@dataclass
class Proposal:
    """A scale, lowest label first, with what brings each source to it and any doubt for the user to check."""

    scale: list[Any]
    maps: list[dict[str, str]]
    """One for each source, empty where it needs none."""
    ignored: list[str] = field(default_factory=list)
    """Frequent labels that fit nowhere on the scale."""
    doubt: str | None = None


def propose(sources: Sequence[Survey]) -> Proposal:
    """Give the scale that the sources share, or else one of polarities with a label map for each source."""
    middles = [_middle_class(source.label_counts) for source in sources]
    proposal = _propose([_renamed(source, middle) for source, middle in zip(sources, middles, strict=True)])
    for label_map, middle in zip(proposal.maps, middles, strict=True):
        if middle:
            label_map[middle] = "neutral"
            proposal.doubt = f"{proposal.doubt or ''} A label_map takes {middle[:40]!r} for neutral.".strip()
    return proposal


def _middle_class(counts: Counter[str]) -> str | None:
    """The label that stands for neutral, in a source of words that has both other classes and no usual word for it."""
    keys = list(usual_spellings(counts))
    signs = {key: _polarity(key, None) for key in keys if not span_of([key])}
    if 0 in signs.values() or not {-1, 1} <= set(signs.values()):
        return None
    named = [key for key in signs if _MIDDLE.search(key)]
    frequent = {canonical(label) for label, count in usable_labels(counts).items() if count > counts.total() / 100}
    found = named or [key for key, sign in signs.items() if sign is None and key in frequent]
    return found[0] if len(found) == 1 else None


def _renamed(source: Survey, middle: str | None) -> Survey:
    labels = defaultdict[tuple[str, str], Counter[str]](Counter)
    for group, counts in source.labels.items():
        for label, count in counts.items():
            labels[group]["neutral" if canonical(label) == middle else label] += count
    return replace(source, labels=labels)


def _propose(sources: Sequence[Survey]) -> Proposal:
    counts = [usable_labels(source.label_counts) for source in sources]
    everything = sum(counts, Counter())
    if not any(_is_ordered(canonical(label) or "") for label in everything):
        return _without_known_order(everything, len(sources))
    own = [own_labels(labels) for labels in counts]
    shorter = short_of_five_stars(counts)
    spans = [shorter.get(place, span) for place, span in enumerate(_spans(own))]
    if len(set(spans)) == 1 and all(has_known_order(key) for labels in own for key in labels):
        groups = {group: labels for source in sources for group, labels in source.labels.items()}
        proposal = Proposal(list(infer_scale(groups).values), [{} for _ in sources])
    else:
        proposal = _by_polarity(own, spans)
    scale = Scale.of(proposal.scale)
    for labels, label_map in zip(counts, proposal.maps, strict=True):
        for key, spelling in usual_spellings(labels).items():
            frequent = sum(count for label, count in labels.items() if canonical(label) == key) > labels.total() / 100
            if frequent and key not in label_map and scale.rank_of(key) is None and spelling not in proposal.ignored:
                proposal.ignored.append(spelling)
    return proposal


def _is_ordered(key: str) -> bool:
    """Neutral alone says nothing of the order of the labels round it."""
    return key != "neutral" and has_known_order(key)


def usable_labels(counts: Counter[str]) -> Counter[str]:
    """Drop the labels that are ignored by default, such as "irrelevant", from these counts."""
    return Counter({label: count for label, count in counts.items() if canonical(label) not in _USUALLY_IGNORED})


def own_labels(counts: Counter[str]) -> list[str]:
    """Give a source's labels in canonical form, without the rare ones that fit no scale."""
    keys = sorted(usual_spellings(counts))
    known = [key for key in keys if has_known_order(key)]
    if len(known) < 2:
        return known if any(map(_is_ordered, known)) else keys
    try:
        return [canonical(value) or "" for value in infer_scale({("", ""): counts}).values]
    except InputError:
        return known  # Inferring the scale of all sources says what is wrong, and where.


def span_of(labels: Sequence[str]) -> Span | None:
    """Give the ends of the scale that numeric labels suggest, or None if they are words."""
    try:
        numbers = [float(label) for label in labels]
    except ValueError:
        return None
    low, high = min(numbers, default=0), max(numbers, default=0)
    if low < 0:
        return -max(-low, high), max(-low, high)
    return (1, 5) if low >= 1 and 4 <= high <= 5 else (low, high)


def short_of_five_stars(sources: Sequence[Counter[str]]) -> dict[int, Span]:
    """By place, the ends of the sources that `span_of` takes for stars, but that a run would not, such as 1 to 4."""
    stars = [(str(place), counts) for place, counts in enumerate(sources) if span_of(own_labels(counts)) == (1, 5)]
    return {int(place): (own[0], own[-1]) for place, own, _, _ in nested_ranges(Scale((1, 2, 3, 4, 5)), stars)}


def _spans(own: Sequence[list[str]]) -> list[Span | None]:
    """A file for each class is common. Such sources join a scale that holds them, or make one together."""
    spans = [span_of(labels) for labels in own]
    alone = [labels[0] for labels, span in zip(own, spans, strict=True) if span and len(labels) == 1]
    known = [span for labels, span in zip(own, spans, strict=True) if span and len(labels) > 1]
    for place, labels in enumerate(own):
        if spans[place] and len(labels) == 1:
            spans[place] = next((span for span in known if span[0] <= float(labels[0]) <= span[1]), span_of(alone))
    return spans


def _by_polarity(own: Sequence[list[str]], spans: Sequence[Span | None]) -> Proposal:
    maps = [
        {label: _POLARITIES[sign] for label in labels if (sign := _polarity(label, span)) is not None}
        for labels, span in zip(own, spans, strict=True)
    ]
    used = {polarity for label_map in maps for polarity in label_map.values()}
    scale = [word for word in _POLARITIES.values() if word != "neutral" or word in used]
    maps = [{} if all(old == new for old, new in label_map.items()) else label_map for label_map in maps]
    doubt = "the sources are on different scales, so each label_map cuts one at its middle. Higher is taken as better."
    return Proposal(scale, maps, doubt=doubt)


def _polarity(label: str, span: Span | None) -> int | None:
    if span:
        above = float(label) - sum(span) / 2
    elif has_known_order(label):
        if Scale(("neutral", "positive")).rank_of(label) == 0:
            return 0
        above = Scale(infer_scale({("", ""): {label: 9, "neutral": 9}}).values).rank_of(label) or -1
    elif not (above := _valence(label)):
        return None
    return (above > 0) - (above < 0)


def _valence(label: str) -> float:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer().polarity_scores(label)["compound"]


def _without_known_order(counts: Counter[str], n_sources: int) -> Proposal:
    labels = list(usual_spellings(counts).values())
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise InputError(
            f"The sources hold {len(labels)} usable labels ({', '.join(sorted(labels)[:12])}), and a scale needs 2 to "
            f"{MAX_CLASSES}. Check that the right column is called `label`."
        )
    ordered = sorted(labels, key=lambda label: (_valence(label), label))
    return Proposal(ordered, [{} for _ in range(n_sources)], doubt="this order is a guess. Put the lowest label first.")
