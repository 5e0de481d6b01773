"""From a reader's batches to rows for the cache: each record becomes a post, a reject or a count."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.errors import InputError
from tollspark.core.scale import Scale, canonical, has_known_order
from tollspark.core.schemas import DETAILS, ORIGIN_COLUMNS, SUBJECT_COLUMNS
from tollspark.core.subjects import keys_with_subjects
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.columns import FORMER, KEPT, fold
from tollspark.inputs.fields import (
    NO_TEXT,
    as_mask,
    as_origins,
    as_strings,
    by_value,
    clean_ids,
    cut_texts,
    distinct,
    is_blank,
    is_withdrawn,
    language_code,
    parse_counts,
    plain_texts,
    repair_texts,
    repost_marks,
    unquoted,
    with_titles,
)
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.ids import (
    EARLIER,
    EARLIER_TIME_NAME,
    as_read_earlier,
    digests,
    former_cells,
    former_parts,
    identified,
)
from tollspark.inputs.paths import matches
from tollspark.inputs.planning import kept_types
from tollspark.inputs.purged import PurgedPosts
from tollspark.inputs.settings import FURTHER_TEXTS, InputSettings
from tollspark.inputs.times import AmbiguousDate, completed, micros_of, parse_times

POSTS, MARKERS, REJECTS = "posts", "markers", "rejects"
"""The kinds of rows. A marker stands for a purged post, without its text."""
REJECT_SCHEMA = pa.schema(dict.fromkeys(("collection", "file", "position", "reason", "raw"), pa.string()))
MAX_LABELS = 200
"""Different spellings counted per file, so that a column of free text cannot fill the driver."""

# A record meets the first of these that applies. Those that filter come first, except where the text is missing.
_FATES = (
    "", "other_collection", "excluded_collection", "language", "outside_period", "ignored_label",
    "text_not_available", "no_text", "empty_text", "unlabelled", "label_off_scale",
)  # fmt: skip
_OPTIONAL = ("source_id", "former_id", "post_key", "author", "url")
_REJECTED = [_FATES.index("empty_text"), _FATES.index("label_off_scale")]


@dataclass(frozen=True)
class Rules:
    """What all files of one role must meet: the settings, the chosen collections and the types of kept columns."""

    role: str
    settings: InputSettings
    collections: tuple[str, ...] = ()
    excluded: frozenset[str] = frozenset()
    kept_types: dict[str, pa.DataType] = field(default_factory=dict)
    has_subjects: bool = False
    purged: PurgedPosts | None = None

    @classmethod
    def of(
        cls,
        plans: Sequence[FilePlan],
        role: str,
        settings: InputSettings,
        collections: Iterable[str] = (),
        excluded: Iterable[str] = (),
    ) -> "Rules":
        """Give the rules for these files. No other column can be kept under the name of their subjects or reach."""
        has_subjects = any("subject" in plan.columns for plan in plans) or bool(role == "targets" and settings.subjects)
        kept = kept_types(plans, settings.keep_columns)
        own = {"subject": has_subjects, "reach": any("reach" in plan.columns for plan in plans)}
        for name in [name for name in kept if own.get(name.lower())]:
            if any(plan.columns.get(KEPT + name) not in (None, plan.columns.get(name.lower())) for plan in plans):
                raise InputError(
                    f"input.keep_columns names {name!r}, but that column of the output holds the posts' "
                    f"{name.lower().replace('subject', 'subjects')}. Leave it out, or rename it in the input."
                )
            del kept[name]
        return cls(role, settings, tuple(collections), frozenset(excluded), kept, has_subjects)

    @property
    def kept_columns(self) -> dict[str, str]:
        """What cached posts call each kept column, so that none clashes with ours."""
        return {name: f"kept_{place}" for place, name in enumerate(self.kept_types)}

    @property
    def schema(self) -> pa.Schema:
        """The columns of cached posts and markers. Those before `collection` serve only to settle and to purge.

        A post has a row for each subject that it names. All but the first are `extra`, and count as no record.
        """
        texts = "unit first_id version former_text repost_of collection id source_id text label lang former_id post_key"
        return pa.schema(
            [(name, pa.int64()) for name in ("file", "position")]
            + [(name, pa.bool_()) for name in ("extra", "bare", "purged")]
            + [(name, pa.string()) for name in (*texts.split(), *SUBJECT_COLUMNS)]
            + [("is_repost", pa.bool_()), ("created_at", pa.timestamp("us", "UTC")), ("text_key", pa.int64())]
            + list(DETAILS.items())
            + list(zip(self.kept_columns.values(), self.kept_types.values(), strict=True))
        )


Rows = Iterator[tuple[str, pa.RecordBatch]]
"""Each batch comes with its kind."""


class Cleaner:
    """Cleans one file's batches, and counts by (what, collection, name).

    Only posts with subjects get their `text_key` here. A text that is scored too is then split into words once.
    """

    def __init__(self, plan: FilePlan, file_key: int, rules: Rules) -> None:
        self._plan, self._file_key, self._rules, self._schema = plan, file_key, rules, rules.schema
        settings = rules.settings
        self._scale = Scale(settings.scale) if settings.scale else None
        self._map = {canonical(old): str(new) for old, new in (plan.options.label_map or {}).items()}
        self._ignored = settings.ignored
        self._labels: set[str] = set()
        self._blank_fate = _FATES.index("no_text" if plan.textless else "empty_text")
        self._subjects = settings.named_subjects
        self.counter: Counter[tuple[str, str, str]] = Counter()

    def clean(self, batches: Iterable[RawBatch]) -> Rows:
        """Give the rows. Bad input travels to the driver among the counts, as a message."""
        try:
            for batch in batches:
                yield from self._clean(batch)
        except InputError as error:
            self.counter["error", "", str(error)] += 1
        except AmbiguousDate as date:
            message = (
                f"{self._plan.name} has the date {str(date)!r}, and its other dates do not settle whether the day or "
                "the month comes first. Set input.day_first to true or false."
            )
            self.counter["error", "", message] += 1

    def _posts(self, columns: dict[str, pa.Array]) -> pa.RecordBatch:
        size = len(columns["text"])
        columns = columns | {"file": pa.array(np.full(size, self._file_key))}
        arrays = [columns[one.name] if one.name in columns else pa.nulls(size, one.type) for one in self._schema]
        return pa.record_batch(arrays, schema=self._schema)

    def _rejects(
        self, collections: Any, unit: str, positions: Iterable[int], reasons: Any, raws: Iterable[str]
    ) -> Rows:
        purged, places = self._rules.purged, [f"{unit} {position}" for position in positions]
        contents = [None if purged and purged.is_in(raw) else raw for raw in raws]
        columns = [collections, [self._plan.name] * len(places), places, reasons, contents]
        yield REJECTS, pa.record_batch(columns, schema=REJECT_SCHEMA)

    def _clean(self, batch: RawBatch) -> Rows:
        if batch.broken:
            (positions, reasons, raws), collection = zip(*batch.broken, strict=True), self._plan.collection
            self.counter.update(("broken", collection, reason) for reason in reasons)
            yield from self._rejects([collection] * len(raws), batch.unit, positions, list(reasons), raws)
        if len(batch.positions):
            yield from self._sort_out(batch)
        self.counter.update({("filtered", "", reason): count for reason, count in batch.filtered.items()})
        self.counter.update({("repair", "", name): count for name, count in batch.repairs.items()})
        self.counter["note", "", "empty_pages"] += batch.empty_pages
        self.counter["note", "", "cut_short"] += batch.cut_short

    def _sort_out(self, batch: RawBatch) -> Rows:
        columns, spelled = self._columns(batch), self._plan.strings(batch, "label")
        columns["label"] = by_value(spelled, lambda label: canonical(self._mapped(label)), pa.string())
        fates = self._fates(columns, spelled)
        self._count(columns["collection"], spelled, fates)
        rejected = np.flatnonzero(np.isin(fates, _REJECTED))
        if len(rejected):
            reasons, raws = [_FATES[fate] for fate in fates[rejected]], map(batch.raw, rejected.tolist())
            collections = columns["collection"].take(rejected)
            yield from self._rejects(collections, batch.unit, batch.positions[rejected], reasons, raws)
        if not fates.all():
            if fates.any():
                columns = {name: column.filter(fates == 0) for name, column in columns.items()}
            columns = self._finished(columns, batch.repairs)
            if self._rules.has_subjects:
                columns = self._by_subject(columns)
            posts, purged = self._posts(columns), self._rules.purged
            if purged and (gone := np.logical_or(*purged.marks(posts))).any():
                yield MARKERS, self._markers(posts.filter(gone))
                posts = posts.filter(~gone)
            yield POSTS, posts

    def _markers(self, posts: pa.RecordBatch) -> pa.RecordBatch:
        """These stay for settling, or posts that share their ids would change theirs, and earlier edits return."""
        kinds = pc.if_else(posts["extra"].fill_null(False), "extra", "").to_pylist()
        self.counter.update(("marker", *pair) for pair in zip(posts["collection"].to_pylist(), kinds, strict=True))
        emptied = {*DETAILS, "text_key", "repost_of", *self._rules.kept_columns.values()}
        columns = {name: posts[name] for name in posts.schema.names if name not in emptied}
        for name in "text", "former_text":
            columns[name] = pc.if_else(posts[name].is_valid(), digests(posts[name]), NO_TEXT)
        return self._posts(columns | {"purged": pa.repeat(True, len(posts))})

    def _columns(self, batch: RawBatch) -> dict[str, pa.Array]:
        plan, size = self._plan, len(batch.positions)
        columns = {name: plan.strings(batch, name) for name in ("id", "text", "is_repost", "first_id", "version")}
        columns |= {name: plan.strings(batch, name) for name in _OPTIONAL if name in batch.fields}
        ids, texts = columns["id"], columns["text"]
        if not plan.layout.cleaned:
            columns["id"], columns["text"] = unquoted(ids), self._texts(batch, texts)
        named = pa.nulls(size, pa.string()) if plan.input_name else plan.strings(batch, "collection")
        columns["collection"] = by_value(named, lambda name: (name or "").strip() or plan.collection, pa.string())
        columns["lang"] = by_value(plan.strings(batch, "lang"), language_code, pa.string())
        if self._rules.has_subjects:
            columns["subject"] = by_value(plan.strings(batch, "subject"), self._subjects.name_of, pa.string())
        if "reach" in plan.columns or "reach" in batch.fields:
            columns["reach"] = parse_counts(plan.strings(batch, "reach"), batch.repairs)
        for name in batch.fields.keys() & ORIGIN_COLUMNS if self._rules.role == "targets" else ():
            columns[name] = as_origins(plan.strings(batch, name), name == "link")
        times, as_before = self._times(batch)
        columns |= times
        if "title" in plan.guessed or "second_text" in plan.guessed:
            columns[EARLIER + "text"] = plain_texts(texts, plan.layout.html, Counter())
        if not plan.layout.fixed and (
            plan.former or not as_before or ids is not columns["id"] or texts is not columns["text"]
        ):
            columns |= former_cells(plan, batch)
        for place, (name, kind) in enumerate(self._rules.kept_types.items()):
            typed = kind != pa.string() and KEPT + name in batch.fields
            values = batch.fields[KEPT + name] if typed else plan.strings(batch, KEPT + name)
            columns[f"kept_{place}"] = values.cast(kind, safe=False)
            self.counter["note", "", KEPT + name] += size - values.null_count
        return columns | {"unit": pa.repeat(batch.unit, size), "position": pa.array(batch.positions, pa.int64())}

    def _texts(self, batch: RawBatch, texts: pa.Array) -> pa.Array:
        plan, layout = self._plan, self._plan.layout
        if "long_text" in batch.fields:
            long_texts = plan.strings(batch, "long_text")
            texts = pc.if_else(is_blank(long_texts), texts, long_texts)
        for name in (name for name in ("fallback", "last_resort") if name in batch.fields):
            texts = pc.if_else(is_blank(texts), plan.strings(batch, name), texts)
        if "title" in batch.fields:
            texts = with_titles(plan.strings(batch, "title"), texts)
        for further in (name for name in FURTHER_TEXTS if name in batch.fields):
            texts = with_titles(texts, plan.strings(batch, further))
        return texts if layout.fixed else plain_texts(texts, layout.html, batch.repairs)

    def _times(self, batch: RawBatch) -> tuple[dict[str, pa.Array], bool]:
        """Each record's time, also as if no zone were named, and whether all came from the time column alone."""
        plan = self._plan
        times = batch.fields["created_at"] if "created_at" in batch.fields else plan.strings(batch, "created_at")
        if is_split := not getattr(times.type, "tz", None) and bool(batch.fields.keys() & {"time_of_day", "offset"}):
            times = completed(as_strings(times), plan.strings(batch, "time_of_day"), plan.strings(batch, "offset"))
        try:
            written = micros = parse_times(times, plan.options.time_zone, plan.day_first)
            if plan.options.time_zone:
                written = parse_times(times, None, plan.day_first)
        except AmbiguousDate:
            if "created_at" not in plan.guessed:  # A column that nobody asked for must not end a run.
                raise
            written = micros = (nothing := pa.nulls(len(times), pa.int64())), nothing
        if (unread := micros[0].is_null()).true_count > times.null_count:
            batch.repairs["unreadable_time"] += int((~is_blank(as_strings(times.filter(unread)))).sum())
        found = {"created_at": micros[0], "written_at": written[0]}
        if micros[1].null_count > micros[0].null_count or written[1].null_count > written[0].null_count:
            found[EARLIER + "written_at"] = written[1]
        if not (plan.layout.name or EARLIER_TIME_NAME.search(fold(plan.columns.get("created_at", "date")))):
            found[EARLIER + "written_at"] = pa.nulls(len(times), pa.int64())
        return found, not (is_split or micros[1].null_count > times.null_count)

    def _mapped(self, label: str | None) -> str | None:
        return self._map.get(canonical(label), label)

    def _label_fate(self, label: str | None) -> int:
        key = canonical(self._mapped(label))
        if key is None:
            return _FATES.index("unlabelled")
        if self._scale and self._scale.rank_of(key) is not None:
            return 0
        if key in self._ignored:
            return _FATES.index("ignored_label")
        return 0 if self._scale is None and has_known_order(key) else _FATES.index("label_off_scale")

    def _collection_fate(self, name: str) -> int:
        if not matches(name, self._rules.collections):
            return _FATES.index("other_collection")
        return _FATES.index("excluded_collection") if name in self._rules.excluded else 0

    def _fates(self, columns: dict[str, pa.Array], labels: pa.Array) -> np.ndarray:
        """Each record's place in `_FATES`; 0 for a usable post."""
        settings, times = self._rules.settings, columns["created_at"]
        verdicts = [by_value(columns["collection"], self._collection_fate, pa.int64()).to_numpy()]
        blank = is_blank(columns["text"])
        verdicts += [blank * self._blank_fate, is_withdrawn(columns["text"]) * _FATES.index("text_not_available")]
        if settings.languages:
            wanted = {None, *map(language_code, settings.languages)}
            foreign = by_value(columns["lang"], lambda code: code not in wanted, pa.bool_())
            verdicts.append(as_mask(foreign) * _FATES.index("language"))
        if self._rules.role == "sources":
            verdicts.append(by_value(labels, self._label_fate, pa.int64()).to_numpy())
        else:
            for bound, outside in ((settings.since, pc.less), (settings.until, pc.greater_equal)):
                if bound:
                    verdicts.append(as_mask(outside(times, micros_of(bound))) * _FATES.index("outside_period"))
        fates = np.min([np.where(verdict, verdict, len(_FATES)) for verdict in verdicts], axis=0) % len(_FATES)
        self.counter["note", "", "filtered_blank"] += int((blank & (fates != self._blank_fate)).sum()) * (
            self._blank_fate in _REJECTED
        )
        return fates

    def _count(self, collections: pa.Array, labels: pa.Array, fates: np.ndarray) -> None:
        (names, name_places), (spellings, label_places) = distinct(collections), distinct(labels)
        combined = (name_places.astype(np.int64) * len(spellings) + label_places) * len(_FATES) + fates
        for code, count in zip(*(part.tolist() for part in np.unique(combined, return_counts=True)), strict=True):
            pair, fate = divmod(code, len(_FATES))
            name, label = names[pair // len(spellings)], spellings[pair % len(spellings)]
            outcome = "rejected" if fate in _REJECTED else "filtered" if fate else "usable"
            self.counter[outcome, name, _FATES[fate]] += count
            if label is not None and _FATES[fate] in ("", "ignored_label", "label_off_scale"):
                self._count_label(name, label.strip()[:100], _FATES[fate], count)

    def _count_label(self, collection: str, label: str, fate: str, count: int) -> None:
        mapped = self._mapped(label)
        if mapped is None or canonical(mapped) is None:
            return
        # Usable source labels make the scale, so junk must not crowd them out.
        essential = self._rules.role == "sources" and not fate
        if label not in self._labels and len(self._labels) >= MAX_LABELS * (1 + essential):
            if essential:
                raise InputError(
                    f"{self._plan.name} has hundreds of different labels, such as {label!r}, which no scale can "
                    "hold. Check input.columns.label, or round the labels to a few classes."
                )
            return
        self._labels.add(label)
        self.counter[fate or "label", collection, mapped] += count
        self.counter["mapping", label, mapped] = 1

    def _finished(self, columns: dict[str, pa.Array], repairs: Counter[str]) -> dict[str, pa.Array]:
        settings, texts = self._rules.settings, columns["text"]
        if self._plan.layout.cleaned:
            ids, source_ids = columns["id"], columns["source_id"]
        else:
            texts = repair_texts(texts, repairs)
            if as_mask(pc.is_null(columns["id"])).any() or self._plan.id_kind == "row numbers":
                columns = columns | as_read_earlier(self._plan, columns, texts, settings.max_text_length)
            own_ids, ruined = clean_ids(columns["id"])
            ids = pc.if_else(ruined, NO_TEXT, own_ids)
            source_ids = pc.coalesce(columns.get("source_id", NO_TEXT), own_ids)
            repairs["ruined_id"] += int(ruined.sum())
            repairs["missing_id"] += own_ids.null_count
        texts = cut_texts(texts, settings.max_text_length, repairs)
        self.counter["note", "", "edited"] += len(texts) - columns["version"].null_count
        self.counter["note", "", "without_time"] += columns["created_at"].null_count
        self.counter["note", "", "without_language"] += columns["lang"].null_count
        columns = columns | {
            "id": ids,
            "source_id": source_ids,
            "text": texts,
            "repost_of": columns["is_repost"],
            "is_repost": repost_marks(columns["is_repost"], texts),
        }
        if FORMER + "id" in columns:
            former = former_parts(self._plan, columns, settings.max_text_length)
            self.counter["note", "", "replaced_ids"] += bool(former) and former["former_id"].null_count < len(texts)
            columns |= former
        # Only ids from the file can have been shared, which that text is needed to tell.
        own = columns["former_id"].is_valid() if "former_text" in columns else None
        columns |= identified(columns, self._plan.id_kind)
        if own is not None:
            columns["former_text"] = pc.if_else(own, columns["former_text"], NO_TEXT)
        self.counter["note", "", "bare"] += columns["bare"].true_count
        return columns

    def _by_subject(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        from tollspark.text.features import text_keys

        columns = columns | {"text_key": pa.array(text_keys(columns["text"]), pa.int64())}
        if self._rules.role == "targets" and self._subjects.names:
            columns = self._row_per_named_subject(columns)
        keys = keys_with_subjects(columns["text_key"].to_numpy(), columns["subject"].to_pylist())
        return columns | {"text_key": pa.array(keys)}

    def _row_per_named_subject(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """A post that has a subject already, or names none, stays as it is."""
        named = self._subjects.named_in(columns["text"]) & as_mask(columns["subject"].is_null())[:, None]
        posts, which = np.nonzero(np.column_stack([named, ~named.any(axis=1)]))
        rows = {name: column.take(posts) for name, column in columns.items()}
        extra = np.diff(posts, prepend=-1) == 0
        self.counter.update(("extra", name, "") for name in rows["collection"].filter(extra).to_pylist())
        return rows | {
            "subject": pc.coalesce(rows["subject"], pa.array([*self._subjects.names, None], pa.string()).take(which)),
            # One label for a post about several subjects is not known to fit any of them.
            "label": pc.if_else(named.sum(axis=1)[posts] > 1, NO_TEXT, rows["label"]),
            "extra": pa.array(extra),
        }
