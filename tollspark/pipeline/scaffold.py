"""The configuration that `tollspark init` proposes: what the files hold, one scale for all sources, and the TOML."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tollspark.config import Config
from tollspark.core.errors import InputError, some
from tollspark.core.scale import (
    MAX_CLASSES,
    Scale,
    Span,
    canonical,
    has_known_order,
    infer_scale,
    nested_ranges,
    polarity_of,
    span_of,
    usual_spellings,
)
from tollspark.core.schemas import ORIGIN_COLUMNS
from tollspark.fs.files import file_system, is_local
from tollspark.inputs.batches import MAX_ROWS, RawBatch
from tollspark.inputs.columns import KEPT, name_words
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.paths import ResolvedInput, parallel_files, readable
from tollspark.inputs.planning import no_labels, plan_files, sniff
from tollspark.inputs.reading import read_file
from tollspark.inputs.settings import FURTHER_TEXTS, Columns, InputSettings, ReadOptions
from tollspark.inputs.times import date_orders

# Sources are often sorted by label, so their first rows do not show the scale.
_MAX_RECORDS = {"sources": 3_000_000, "targets": 100_000}
_MAX_LABELS, _MAX_COLLECTIONS, _THEME_POSTS = 1000, 200, 20_000
_SUBJECT_WORDS = "subject entity aspect target about"
_COLLECTION_WORDS = (
    "brand product topic company airline app query term keyword campaign category domain subreddit game hotel"
)

_POLARITIES = {-1: "negative", 0: "neutral", 1: "positive"}
_MIDDLE = re.compile(r"ne[ui]?tr|^(neither|none|no (emotion|sentiment|opinion)|indifferent|average|ok|okay|meh)\b")
_USUALLY_IGNORED = {canonical(label) for label in InputSettings().ignore_labels}

CHECK = "# CHECK:"
_OFTEN_CHANGED = {
    "output.text": "false keeps the posts' texts out of the results",
    "labels.decision": '"most_probable" makes the fewest errors, and finds rare classes less often',
    "retention.keep_runs": "how many runs `tollspark runs prune` keeps",
}


@dataclass
class Survey:
    """What reading an input showed. It is not `complete` if reading stopped at the limit on records."""

    input: ResolvedInput
    """With the columns that had to be guessed."""
    plans: list[FilePlan]
    n_records: int = 0
    complete: bool = True
    collections: set[str] = field(default_factory=set)
    labels: dict[tuple[str, str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """As spelled, by file and collection."""
    unclear_dates: bool = False
    texts: list[str] = field(default_factory=list)
    """Some of each batch of a target's posts."""

    @property
    def label_counts(self) -> Counter[str]:
        """How often each label occurs, over all files and collections."""
        return sum(self.labels.values(), Counter())


def surveys(one: ResolvedInput, role: str) -> list[Survey]:
    """Give one survey of the input, or one of each file where no choice of columns suits them all."""
    try:
        whole = _survey(one, role)
    except InputError:
        if len(one.files) < 2:
            raise
        return survey_each_file(one, role)
    labelled = {"label" in plan.columns for plan in whole.plans if plan.names and not plan.is_json}
    return survey_each_file(one, role) if role == "sources" and len(labelled) > 1 else [whole]


def survey_each_file(one: ResolvedInput, role: str) -> list[Survey]:
    """Survey each file as an input of its own, whose posts stay in their collections."""
    found = []
    for file in one.files:
        relative = is_local(one.spec.path) and not os.path.isabs(os.path.expanduser(one.spec.path))
        spec = one.spec.model_copy(
            update={"path": os.path.relpath(file.path) if relative else file.path, "columns": Columns()}
        )
        alone = _survey(replace(one, spec=spec, files=[file]), role)
        if not spec.name and not any("collection" in plan.columns for plan in alone.plans):
            alone.input = replace(alone.input, spec=alone.input.spec.model_copy(update={"name": one.collection}))
        found.append(alone)
    return found


def _survey(one: ResolvedInput, role: str) -> Survey:
    # A guess from the first file may not suit the others.
    for columns in (Columns(**_guess_columns(one, role)), one.spec.columns):
        guessed = replace(one, spec=one.spec.model_copy(update={"columns": columns}))
        try:
            return _read(guessed, plan_files([guessed], role, InputSettings()), role)
        except InputError as error:
            failure = error
    raise failure


def _read(one: ResolvedInput, plans: list[FilePlan], role: str) -> Survey:
    found = Survey(one, plans)
    for plan, batch in ((each, batch) for each in plans for batch in read_file(each)):
        _note(found, plan, batch, role)
        if found.n_records >= _MAX_RECORDS[role]:
            found.complete = False
            break
    if not found.n_records:
        raise InputError(f"{one.spec.path} holds no posts. Check the path, or leave it out.")
    if role == "sources" and not found.label_counts:
        raise no_labels(one.spec.path, plans[0])
    return found


def _note(found: Survey, plan: FilePlan, batch: RawBatch, role: str) -> None:
    found.n_records += len(batch.positions)
    if role == "targets" and len(found.texts) < _THEME_POSTS:
        texts = plan.strings(batch, "text").drop_null().to_pylist()
        found.texts += [text[:1000] for text in texts[:: 1 + len(texts) // 4000]]
    if plan.day_first is None and "created_at" in batch.fields:
        found.unclear_dates |= None in date_orders(batch.fields["created_at"])
    pairs = Counter(zip(*(plan.strings(batch, name).to_pylist() for name in ("collection", "label")), strict=True))
    for (name, label), count in pairs.items():
        found.collections.add(collection := plan.input_name or (name or "").strip() or plan.collection)
        if role == "sources" and label is not None and canonical(label) is not None:
            found.labels[plan.file.path, collection][label.strip()] += count
    if len(found.label_counts) > _MAX_LABELS:
        raise InputError(
            f"{plan.name} has over {_MAX_LABELS:,} different values in {plan.columns.get('label')!r}, so that is "
            "no label. Round them to a few classes, or call the right column `label`."
        )


def _guess_columns(one: ResolvedInput, role: str) -> dict[str, str | int]:
    """The columns that the usual names miss. Since the user checks these guesses, they go further than a run's."""
    file = one.files[0]
    if parallel_files(one.files):
        return {}
    with readable(), file_system(file.path).open(file.path) as stream:
        plan = sniff(stream, FilePlan(file, ReadOptions()))[0]
    guessed = {field: plan.guessed[field] for field in ("text", "label", "created_at") if plan.guessed.get(field)}
    if plan.guessed.keys() & {"title", "second_text"}:
        parts = [plan.columns[field] for field in ("title", "text", "second_text") if field in plan.columns]
        guessed |= zip(("text", *FURTHER_TEXTS), parts, strict=False)
    taken = [name for field, name in plan.columns.items() if field not in ORIGIN_COLUMNS]
    free = [name for name in plan.names if name not in taken]
    if not free or plan.layout.fixed:
        return {**guessed}
    everything = {"text": free[0]} | plan.columns | {KEPT + name: name for name in free}
    if (batch := next(read_file(replace(plan, keep=tuple(free), columns=everything)), None)) is None:
        return {**guessed}
    cells = {name: plan.strings(batch, KEPT + name).to_pylist() for name in free}
    values = {name: Counter(filter(None, cells[name])) for name in free}
    words = {name: sum(len(text.split()) - 1 for text in values[name]) for name in free}
    if "text" not in plan.columns and max(words.values()) > 0:
        guessed["text"] = max(words, key=words.__getitem__)
    graded = [name for name in free if name not in guessed.values() and _looks_like_labels(values[name])]
    if role == "sources" and "label" not in plan.columns and len(graded) == 1:
        guessed["label"] = graded[0]
    texts = cells.get(guessed.get("text", "")) or plan.strings(batch, "text").to_pylist()
    for name in (name for name in free if name not in guessed.values()):
        if "subject" not in guessed and _looks_like_subjects(name, cells[name], texts):
            guessed["subject"] = name
        elif not (one.spec.name or "collection" in plan.columns) and _looks_like_collections(name, values[name]):
            guessed.setdefault("collection", name)
    return {
        field: name if plan.is_json or plan.types or plan.header_line else plan.names.index(name) + 1
        for field, name in guessed.items()
    }


def _looks_like_subjects(name: str, cells: Sequence[str | None], texts: Sequence[str | None]) -> bool:
    """Most texts name them, and either the column says so or a text has several. An e-mail's subject does neither."""
    pairs = {(text.lower(), cell.lower()) for text, cell in zip(texts, cells, strict=True) if text and cell}
    named = [
        text for text, cell in pairs if cell in text and cell != text and len(cell.split()) <= 5 and not cell.isdigit()
    ]
    is_called_so = not name_words(name).isdisjoint(_SUBJECT_WORDS.split())
    return len(named) > len(pairs) / 2 and (is_called_so or len(set(named)) < len(named))


def _looks_like_collections(name: str, counts: Counter[str]) -> bool:
    """A few values, each with several posts, in a column that is named for a topic. Files are often sorted by it."""
    words = name_words(name) - {"name", "search", "input"}
    is_called_so = (words <= set(_COLLECTION_WORDS.split()) and bool(words)) or name == "Input Name"
    fewest = 1 if counts.total() >= MAX_ROWS else 2
    return is_called_so and fewest <= len(counts) <= min(_MAX_COLLECTIONS, counts.total() / 3)


def _looks_like_labels(counts: Counter[str]) -> bool:
    ordered = Counter[str]()
    for label, count in counts.items():
        if (key := canonical(label)) and has_known_order(key):
            ordered[key] += count
    return 2 <= len(ordered) <= min(MAX_CLASSES, ordered.total() / 2) and ordered.total() > counts.total() / 2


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
    if span or has_known_order(label):
        return polarity_of(label, span)
    return (above > 0) - (above < 0) if (above := _valence(label)) else None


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


def starting_config(sources: Sequence[ResolvedInput], targets: Sequence[ResolvedInput]) -> str:
    """Survey the inputs, and give TOML text in which each doubt has a comment that starts with `CHECK`."""
    labelled = [part for one in sources for found in surveys(one, "sources") for part in _split_by_scale(found)]
    proposal = propose(labelled) if labelled else Proposal(list(_POLARITIES.values()), [])
    lines = ["# A starting point from `tollspark init`. Relative paths start at the folder that tollspark is run in."]
    lines += _input_section(proposal)
    for found, label_map in zip(labelled, proposal.maps, strict=True):
        lines += _entry("sources", found, label_map)
    unlabelled = [found for one in targets for found in surveys(one, "targets")]
    for found in unlabelled:
        lines += _entry("targets", found, {})
    lines += _keywords_section(unlabelled)
    if not targets:
        lines += ["", "# Give the posts to score as --targets, or here:", "# [[targets]]", '# path = "tonight/"']
    defaults = Config().model_dump()
    for key, meaning in _OFTEN_CHANGED.items():
        section, name = key.split(".")
        lines += ["", f"[{section}]", f"# {name} = {_toml(defaults[section][name])}  # {meaning}"]
    return "\n".join(lines) + "\n"


def _split_by_scale(found: Survey) -> list[Survey]:
    """A label map belongs to an input, so files on different scales each become one."""
    by_file = defaultdict[str, Counter[str]](Counter)
    for (path, _), counts in found.labels.items():
        by_file[path] += usable_labels(counts)
    scales = [labels for labels in map(own_labels, by_file.values()) if len(labels) > 1]
    if len(set(map(span_of, scales))) < 2 and not short_of_five_stars(list(by_file.values())):
        return [found]
    return survey_each_file(found.input, "sources")


def _keywords_section(targets: Sequence[Survey]) -> Iterator[str]:
    from tollspark.learn.terms import read_terms
    from tollspark.learn.themes import propose_keywords

    texts = list(dict.fromkeys(text for found in targets for text in found.texts))
    names = [name for found in targets for name in sorted(found.collections)[:_MAX_COLLECTIONS]]
    if themes := propose_keywords(read_terms(texts[:: 1 + len(texts) // _THEME_POSTS], names)) if texts else {}:
        yield from ["", "# What the posts talk about. Each post gets a label for each theme. Rename, join or add some."]
        yield from ["[themes.keywords]", *(f"{_toml(name)} = {_toml(words)}" for name, words in themes.items())]


def _input_section(proposal: Proposal) -> Iterator[str]:
    yield from ["", "[input]", "# The labels that results use, lowest first."]
    yield from [_comment(proposal.doubt, CHECK)] if proposal.doubt else []
    yield f"scale = {_toml(proposal.scale)}"
    if proposal.ignored:
        yield _comment(f"posts labelled {_few(proposal.ignored)} are left out. A label_map would use them.", CHECK)
        yield f"ignore_labels = {_toml(proposal.ignored)}"
    yield '# keep_columns = ["author_id"]  # columns of the targets to carry into the scores'


def _entry(role: str, found: Survey, label_map: dict[str, str]) -> Iterator[str]:
    spec, first = found.input.spec, found.plans[0]
    yield from ["", f"[[{role}]]", f"path = {_toml(spec.path)}"]
    yield from [f"name = {_toml(spec.name)}"] if spec.name else []
    kind = ", ".join(filter(None, [first.format, first.layout.name, first.compression, first.encoding]))
    yield _comment(f"{'' if found.complete else 'Over '}{found.n_records:,} records; {kind}")
    yield _comment(f"Collections: {_few(sorted(found.collections))}")
    yield _comment(f"Columns: {', '.join(f'{field} = {name}' for field, name in first.columns.items())}")
    if counts := found.label_counts:
        yield _comment(f"Labels: {_few([f'{label} ({count:,})' for label, count in sorted(counts.items())])}")
    if guessed := spec.columns.model_dump(exclude_none=True):
        yield from [f"{CHECK} these columns were guessed from their content.", f"columns = {_toml(guessed)}"]
    yield from (_comment(f"{doubt}.", CHECK) for doubt in first.doubts.values())
    if label_map:
        yield f"label_map = {_toml(label_map)}"
    if found.unclear_dates:
        yield from [f"{CHECK} the dates fit either order. Set true if 01/02 is in February.", "day_first = false"]
    if "created_at" in first.columns and not first.layout.name:
        yield '# time_zone = "UTC"  # the zone of times that name none'


def _few(items: Sequence[str]) -> str:
    return some((item[:40] for item in items), 12)


def _comment(text: str, start: str = "#") -> str:
    """Names come from the user's files, and a line end in one must not start a setting."""
    return f"{start} " + "".join(mark if mark.isprintable() else " " for mark in text)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
