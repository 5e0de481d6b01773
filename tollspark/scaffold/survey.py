"""What an input's files hold."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tollspark.core.errors import InputError
from tollspark.core.scale import MAX_CLASSES, canonical, has_known_order
from tollspark.fs.files import file_system, is_local
from tollspark.inputs.batches import MAX_ROWS, RawBatch
from tollspark.inputs.columns import KEPT, name_words
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.paths import ResolvedInput, parallel_files, readable
from tollspark.inputs.planning import no_labels, plan_files
from tollspark.inputs.reading import read_file
from tollspark.inputs.settings import Columns, InputSettings, ReadOptions
from tollspark.inputs.sniffing import sniff
from tollspark.inputs.times import date_orders

# Sources are often sorted by label, so their first rows do not show the scale.
_MAX_RECORDS = {"sources": 3_000_000, "targets": 100_000}
_MAX_LABELS, _MAX_COLLECTIONS = 1000, 200
_SUBJECT_WORDS = "subject entity aspect target about"
_COLLECTION_WORDS = (
    "brand product topic company airline app query term keyword campaign category domain subreddit game hotel"
)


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
    free = [name for name in plan.names if name not in plan.columns.values()]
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
