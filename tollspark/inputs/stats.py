"""The driver's account of an ingest: it adds up the executors' counts, judges them, and describes them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tollspark.core.counts import Counts, FileSummary, Ingested
from tollspark.core.errors import InputError, printable, some
from tollspark.core.scale import Scale, canonical, infer_scale, require_one_range, usual_spellings
from tollspark.inputs.batches import MAX_RAW
from tollspark.inputs.cleaning import MAX_LABELS, Rules
from tollspark.inputs.columns import KEPT as KEPT_COLUMN
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.paths import matches
from tollspark.inputs.planning import no_labels

FileCounter = Counter[tuple[str, str, str]]
"""Counts by (what, collection, name)."""

KEPT, COPY, EARLIER_VERSION, CONFLICT, PURGED = "kept", "copy", "earlier_version", "conflicting_labels", "purged"
OFF_SCALE = "label_off_scale"
"""What settling can make of a row."""

_OUTCOMES = {"usable": "kept", "rejected": "rejected", "broken": "rejected", "merged": "merged", "filtered": "filtered"}
_WARNED_REPAIRS = {
    "unreadable_reach": "posts have a reach that is no number of people, and weigh as much as one without any",
    "ruined_id": "ids were ruined by a spreadsheet or a float (as in 1.82303E+18), so these posts got derived ids. "
    "Export the id column as text to keep them",
    "shared_id": "posts share their id with a different text, so they got derived ids",
    "unreadable_time": "times could not be read and were left empty. Check input.columns.created_at, and set "
    "input.day_first or input.time_zone if the order of day and month, or a zone such as CST, is ambiguous",
    "text_truncated": "texts were cut at input.max_text_length",
    "bad_bytes": "lines or values had bytes that are not UTF-8, which became U+FFFD. Set input.encoding",
}


def _by_name(counters: Iterable[FileCounter], *kinds: str, place: int = 2) -> Counter[str]:
    counts: Counter[str] = Counter()
    for counter in counters:
        for key, count in counter.items():
            if key[0] in kinds and count:
                counts[key[place]] += count
    return counts


def _collections(counters: Iterable[FileCounter], *kinds: str) -> dict[str, int]:
    return {name: count for name, count in _by_name(counters, *kinds, place=1).items() if name}


def _counts(counters: Sequence[FileCounter]) -> Counts:
    found = {
        outcome: dict(sorted(_by_name(counters, *(kind for kind in _OUTCOMES if _OUTCOMES[kind] == outcome)).items()))
        for outcome in ("kept", "rejected", "merged", "filtered")
    }
    totals = {outcome: sum(reasons.values()) for outcome, reasons in found.items()}
    return Counts(
        read=sum(totals.values()),
        reasons={outcome: reasons for outcome, reasons in found.items() if reasons and outcome != "kept"},
        repairs=dict(sorted(_by_name(counters, "repair").items())),
        **totals,
    )


def _n_cut(counters: Sequence[FileCounter]) -> int:
    """How many files end in a cut-off record. That says nothing of the rest of a file, however short."""
    return sum(bool(counter["note", "", "cut_short"]) for counter in counters)


def _unusable_share(counters: Sequence[FileCounter]) -> float:
    counts, filtered, broken = _counts(counters), _by_name(counters, "filtered"), _by_name(counters, "broken").total()
    chosen = counts.read - filtered["other_collection"] - filtered["excluded_collection"]
    # Labels that disagree are no fault of the file. A broken record may belong to any collection.
    faulty = counts.rejected - broken - _by_name(counters, "rejected")["conflicting_labels"]
    return (broken - _n_cut(counters)) / max(counts.read, 1) + faulty / max(chosen, 1)


def _reasons(counts: Counter[str]) -> str:
    return some((f"{name}: {count:,}" for name, count in sorted(counts.items(), key=lambda one: (-one[1], one[0]))), 8)


class IngestStats:
    """The sum of every file's counts. Building it settles the scale, and raises InputError for bad input."""

    def __init__(
        self, plans: Sequence[FilePlan], rules: Rules, counts: Iterable[tuple[int, str, str, str, int]]
    ) -> None:
        self._plans, self._rules = plans, rules
        self._counters: list[FileCounter] = [Counter() for _ in plans]
        self._files = list(zip(plans, self._counters, strict=True))
        for file, what, collection, name, count in counts:
            self._counters[file][what, collection, name] += count
        if errors := _by_name(self._counters, "error"):
            raise InputError(min(errors))
        self._require_posts_in_every_file()
        self._require_matching_globs()
        self.scale = self._settle_scale() if rules.role == "sources" else None
        self.check()

    @property
    def _existing(self) -> list[str]:
        return sorted(_collections(self._counters, "usable", "rejected", "filtered"))

    @property
    def usable_by_file(self) -> list[int]:
        """How many posts of each file are kept so far."""
        return [_by_name([counter], "usable").total() for counter in self._counters]

    @property
    def has_edits(self) -> bool:
        """Whether any post is a later version of another, so that versions must be merged."""
        return bool(_by_name(self._counters, "note")["edited"])

    def has_note(self, name: str) -> bool:
        """Whether any post is `bare`, with nothing but a text, has `replaced_ids`, or is `off_scale`."""
        return bool(_by_name(self._counters, "note")[name])

    @property
    def spellings(self) -> dict[str, str]:
        """How the posts table spells each canonical label. For sources, those left out are off the scale."""
        labels = _by_name(self._counters, "label")
        if self.scale is None:
            return usual_spellings(labels) if len(labels) < MAX_LABELS else {}
        ranks = {canonical(label) or "": self.scale.rank_of(label) for label in labels}
        return {key: str(self.scale.values[rank]) for key, rank in ranks.items() if rank is not None}

    @property
    def respellings(self) -> dict[str, str]:
        """Those of the spellings that differ from the canonical label."""
        return {key: spelling for key, spelling in self.spellings.items() if key != spelling}

    def add_settled(self, counts: Iterable[Sequence]) -> None:
        """Add what became of the settled rows and of the markers, and check the account again.

        A count is a file, a collection, an outcome, whether the rows are `extra` and are markers, and how many there
        are in all, with a shared id, and with a disputed label.
        """
        for file, collection, outcome, is_extra, is_marker, count, n_shared, n_disputed in counts:
            counter = self._counters[file]
            counter["marker", collection, "extra" * is_extra] -= count * is_marker
            if outcome not in (KEPT, OFF_SCALE):  # The scale was settled before.
                self._drop(file, collection, outcome, count, is_extra)
            counter["repair", "", "shared_id"] += n_shared * (not is_extra)
            counter["repair", "", "label_conflict"] += n_disputed * (not is_extra)
        for file, counter in enumerate(self._counters):
            for (kind, collection, extra), count in list(counter.items()):
                if kind == "marker":
                    self._drop(file, collection, PURGED, count, bool(extra))
        self.check()

    def _drop(self, file: int, collection: str, reason: str, count: int, is_extra: bool = False) -> None:
        """Rows that stand for a post's further subjects go with their post, and count as no record."""
        self._counters[file]["extra" if is_extra else "usable", collection, ""] -= count
        if not is_extra:
            outcome = {CONFLICT: "rejected", OFF_SCALE: "rejected", PURGED: "filtered"}.get(reason, "merged")
            self._counters[file][outcome, collection, reason] += count

    def _require_posts_in_every_file(self) -> None:
        for plan, counter in self._files:
            counts = _counts([counter])
            # A quiet night leaves a target without records, a search leaves an empty page, and Spark empty parts.
            # A single cut-off record counts as none, unless it could be a whole export.
            if self._rules.role == "targets" and counts.read == _n_cut([counter]) * (plan.file.size < MAX_RAW):
                continue
            expected = counter["note", "", "empty_pages"] or (plan.file.name.startswith("part-") and not counts.read)
            unusable = _by_name([counter], "rejected", "broken", "filtered")
            no_posts = counts.rejected + unusable["not_a_post"] + unusable["repeated_header"]
            if counts.read == no_posts - unusable["label_off_scale"] and not expected:
                cause = f"none of its {counts.read:,} records is one ({_reasons(unusable)})"
                raise InputError(
                    f"{plan.name} holds no posts: {cause if unusable else 'it is empty'}. Leave it out of the input, "
                    "or check its format and input.columns.text."
                )

    def _require_matching_globs(self) -> None:
        for glob in self._rules.collections if _counts(self._counters).read > _n_cut(self._counters) else ():
            if not any(matches(name, [glob]) for name in self._existing):
                raise InputError(
                    f"--{self._rules.role[:-1]}-collections {glob!r} matches no collection in {self._inputs()}. The "
                    f"collections are: {some(self._existing) or 'none'}. Names are case-sensitive."
                )

    def _inputs(self) -> str:
        return some(dict.fromkeys(plan.name for plan in self._plans), 3)

    def _settle_scale(self) -> Scale | None:
        sources: dict[tuple[str, str], Counter[str]] = {}
        files: dict[tuple[str, str], Counter[str]] = {}
        for plan, counter in self._files:
            for (kind, collection, label), count in counter.items():
                if kind == "label":
                    sources.setdefault((plan.name, collection), Counter())[label] += count
                    files.setdefault((plan.input_name or plan.default_collection, plan.name), Counter())[label] += count
        if not sources:
            labelled = _by_name(self._counters, "label_off_scale", "ignored_label")
            if _by_name(self._counters, "filtered")["unlabelled"] and not labelled:
                raise no_labels(self._inputs(), self._plans[0])
            return None
        self._require_few_rejects()
        scale = Scale(self._rules.settings.scale) if self._rules.settings.scale else infer_scale(sources)
        if not self._rules.settings.scale:
            require_one_range(scale, files)
        for file, counter in enumerate(self._counters):
            for (kind, collection, label), count in list(counter.items()):
                if kind == "label" and scale.rank_of(label) is None:
                    self._drop(file, collection, OFF_SCALE, count)
                    counter["note", "", "off_scale"] += count
                    counter["label_off_scale", collection, label] += count
        present = {scale.rank_of(label) for counts in sources.values() for label in counts} - {None}
        if len(present) < 2:
            raise InputError(
                f"The sources ({self._inputs()}) hold only one class, {scale.values[present.pop() or 0]}, so there is "
                "nothing to learn. Add posts of another class, or check the label maps."
            )
        return scale

    def check(self) -> None:
        """Refuse an ingest that lost too much, or kept nothing. Targets may have nothing new to keep."""
        self._require_few_rejects()
        counts, lost = _counts(self._counters), _by_name(self._counters, "rejected", "broken", "filtered")
        is_quiet = counts.rejected == _n_cut(self._counters) and not (lost["language"] or lost["excluded_collection"])
        if not counts.kept and not (is_quiet and self._rules.role == "targets"):
            raise InputError(
                f"No {self._rules.role[:-1]} posts are left of {self._inputs()} ({_reasons(lost) or 'all are empty'}). "
                f"The collections are: {some(self._existing) or 'none'}. Check the paths, the collection globs and "
                f"the filters under [input].{self._label_advice()}"
            )

    def _require_few_rejects(self) -> None:
        limit = self._rules.settings.max_reject_share
        groups = [(self._counters, limit)]
        if self._rules.role == "targets":
            # A feed that has mostly broken down must not hide behind a larger one.
            groups += [(counters, max(limit, 0.5)) for counters in self._by_input().values()]
        for counters, allowed in groups:
            if (share := _unusable_share(counters)) > allowed + 1e-12 and allowed < 1:
                worst = self._plans[
                    self._counters.index(max(counters, key=lambda counter: _counts([counter]).rejected))
                ]
                scope = f"the {self._rules.role[:-1]}" if counters is self._counters else "one input's"
                raise InputError(
                    f"{share:.1%} of {scope} records are unusable "
                    f"({_reasons(_by_name(counters, 'rejected', 'broken'))}), most of them in {worst.name}, and "
                    f"input.max_reject_share allows {limit:.1%}. Mend the input, or raise that setting and look at "
                    f"the rejects table.{self._label_advice()}"
                )

    def _label_advice(self) -> str:
        labels = _by_name(self._counters, "label_off_scale")
        if not labels:
            return ""
        return (
            f" These labels are not on the scale: {_reasons(labels)}. Name all classes, lowest first, in input.scale, "
            "translate labels with a label_map, or list them in input.ignore_labels."
        )

    def summary(self) -> Ingested:
        """Give the totals, a description of each file and the warnings, as the manifest stores them."""
        spellings = self.spellings
        return Ingested(
            counts=_counts(self._counters),
            collections=dict(sorted(_collections(self._counters, "usable", "extra").items())),
            emptied=self._emptied(),
            scale=list(self.scale.values) if self.scale else None,
            files=[self._file(plan, counter, spellings) for plan, counter in self._files],
            warnings=list(self._warnings()),
        )

    def _file(self, plan: FilePlan, counter: FileCounter, spellings: dict[str, str]) -> FileSummary:
        names = list(_collections([counter], "usable", "rejected", "merged", "filtered")) or [plan.collection]
        fates = dict.fromkeys(_by_name([counter], "ignored_label"), "(filtered)")
        fates |= dict.fromkeys(_by_name([counter], "label_off_scale"), "(rejected)")
        mapping = {old: new for kind, old, new in sorted(counter) if kind == "mapping"}
        labels = {old: fates.get(new) or spellings.get(canonical(new) or "", new) for old, new in mapping.items()}
        columns = {field: name for field, name in plan.columns.items() if field != "collection" or not plan.input_name}
        return FileSummary(
            path=plan.name,
            format="tsv" if plan.dialect and plan.dialect.delimiter == "\t" else plan.format,
            flavour=plan.layout.name,
            compression=plan.compression,
            encoding=plan.encoding,
            delimiter=plan.dialect.delimiter if plan.dialect else None,
            sheet=plan.sheet,
            columns=columns,
            id_kind=plan.id_kind,
            engagement=None if "reach" in plan.columns else plan.engagement,
            collection=names[0] if len(names) == 1 else None,
            n_collections=len(names),
            label_mapping=labels,
            counts=_counts([counter]),
        )

    def _where(self, name: str, *kinds: str) -> tuple[int, str]:
        """How often something was counted, and in which files."""
        counts = {plan.name: _by_name([counter], *kinds)[name] for plan, counter in self._files}
        return sum(counts.values()), some((file for file, count in counts.items() if count), 3)

    def _warnings(self) -> Iterator[str]:
        settings, is_source = self._rules.settings, self._rules.role == "sources"
        for reason in sorted(_by_name(self._counters, "rejected", "broken")):
            count, files = self._where(reason, "rejected", "broken")
            advice = self._label_advice() if reason == "label_off_scale" else ""
            if reason == "damaged_compression":
                yield f"{files}: the compressed data is damaged or cut off, and all after that place is missing."
            else:
                yield f"{files}: {count:,} records were rejected as {reason}.{advice}"
        notices = [("repair", name, text) for name, text in _WARNED_REPAIRS.items()]
        notices.append(("filtered", "no_text", "records have no text, and were left out"))
        notices.append(("filtered", "unlabelled", "posts have no label, and are not learned from"))
        if not is_source and (settings.since or settings.until):
            notices.append(("note", "without_time", "posts have no time, and were kept despite since or until"))
        if settings.languages:
            notices += [("note", "without_language", "posts name no language, and were kept despite input.languages")]
        for kind, name, text in notices:
            count, files = self._where(name, kind)
            if count:
                yield f"{files}: {count:,} {text}."
        for name in () if is_source else settings.keep_columns:
            if not _by_name(self._counters, "note")[KEPT_COLUMN + name]:
                yield f"input.keep_columns names {name!r}, which no post has a value for."
        for doubt in dict.fromkeys(doubt for plan in self._plans for doubt in plan.doubts.values()):
            yield f"{some((plan.name for plan in self._plans if doubt in plan.doubts.values()), 3)}: {doubt}."
        if settings.columns.subject and not self._rules.has_subjects:
            yield (
                f"The {self._rules.role} have no column {settings.columns.subject!r} (input.columns.subject), so "
                "each of their labels is about the post as a whole."
            )
        if emptied := self._emptied():
            yield f"These collections have no post, or every post was rejected or filtered: {some(emptied)}."

    def _emptied(self) -> list[str]:
        present = set(self._existing)
        present |= {name for name, counters in self._by_input().items() if _counts(counters).read == _n_cut(counters)}
        lost = present - self._rules.excluded - _collections(self._counters, "usable").keys()
        return sorted(name for name in lost if matches(name, self._rules.collections))

    def _by_input(self) -> dict[str, list[FileCounter]]:
        inputs: dict[str, list[FileCounter]] = {}
        for plan, counter in self._files:
            inputs.setdefault(plan.input_name or plan.default_collection, []).append(counter)
        return inputs


def _counted(counts: Counts) -> list[str]:
    parts = [f"{counts.read:,} read", f"{counts.kept:,} kept"]
    for outcome, reasons in counts.reasons.items():
        parts.append(f"{sum(reasons.values()):,} {outcome} ({_itemised(reasons)})")
    repairs = [f"repairs     {_itemised(counts.repairs)}"] if counts.repairs else []
    return [f"counts      {', '.join(parts)}", *repairs]


def _itemised(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _describe_file(file: FileSummary) -> list[str]:
    details = [file.format, file.flavour, file.compression, file.encoding]
    details += [file.delimiter and f"delimiter {file.delimiter!r}", file.sheet and f"sheet {file.sheet!r}"]
    lines = [
        f"format      {', '.join(filter(None, details))}",
        f"columns     {', '.join(f'{field}={name}' for field, name in file.columns.items())}",
        f"collection  {file.collection or f'{file.n_collections:,}, from a column'}",
    ]
    if file.id_kind == "row numbers":
        lines.append("ids         row numbers, so posts are told apart by their content")
    if file.engagement:
        lines.append(f"reach       not used; for weighted shares, --set 'input.columns.reach={file.engagement}'")
    if file.label_mapping:
        lines.append(f"labels      {some([f'{old} -> {new}' for old, new in file.label_mapping.items()])}")
    return [file.path, *(f"  {line}" for line in lines + _counted(file.counts))]


def describe(ingested: Ingested, each_file: bool = True) -> str:
    """Give plain text that says how each file was read, and then the totals and warnings."""
    lines = [line for file in ingested.files if each_file for line in _describe_file(file)]
    totals = [f"collections {some([f'{name} ({count:,})' for name, count in ingested.collections.items()])}"]
    if ingested.scale:
        totals.append(f"scale       {' < '.join(map(str, ingested.scale))}")
    lines += ["In all", *(f"  {line}" for line in totals + _counted(ingested.counts))]
    lines += [f"Warning: {warning}" for warning in ingested.warnings]
    return "\n".join(map(printable, lines))
