"""Finding which target inputs are broken, after they failed together. It reads each input at most once."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tollspark.core.counts import FileSummary, Ingested
from tollspark.core.errors import InputError
from tollspark.execution.executor import Executor
from tollspark.execution.readers import require_readable_files
from tollspark.inputs.cleaning import Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.paths import ResolvedInput, resolve
from tollspark.inputs.planning import ANY_FIELD, plan_files
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.inputs.stats import IngestStats
from tollspark.stages.ingest.cleaning import stage_files
from tollspark.stages.ingest.counts import Count, RefusedAfterReading, summed_counts
from tollspark.stages.ingest.posts import digests_of

# An input that these filters leave empty is not broken.
_CHOICES = ("other_collection", "language", "outside_period")

Check = Callable[[InputSpec, Sequence[FileSummary]], None]
"""Raises InputError if an input, which was read as these files, must not be used."""


@dataclass
class Diagnosis:
    """One input, with the `cause` if it is unusable, and otherwise the collections that it has posts of."""

    input: ResolvedInput
    plans: list[FilePlan] = field(default_factory=list)
    cause: str | None = None
    collections: frozenset[str] = frozenset()


def with_files(one: ResolvedInput) -> ResolvedInput:
    """An input without files is one whose path was missing. Looking for it again raises the InputError that says so."""
    return one if one.files else resolve([one.spec])[0]


def files_of(one: ResolvedInput, ingested: Ingested) -> list[FileSummary]:
    """What an ingest says of this input's files, and of the members of those that are zips."""
    paths = {file.path for file in one.files}
    zips = tuple(f"{path}/" for path in paths - {file.path for file in ingested.files})
    return [file for file in ingested.files if file.path in paths or file.path.startswith(zips)]


def diagnose(
    executor: Executor, inputs: Sequence[ResolvedInput], settings: InputSettings, failure: InputError, check: Check
) -> list[Diagnosis]:
    """Judge each input on its own, from the counts of the `failure` if it has any, or else from one pass over all."""
    found = [_planned(one, settings) for one in inputs]
    plans = [plan for one in found for plan in one.plans]
    rules = Rules.of(plans, "targets", settings)
    if isinstance(failure, RefusedAfterReading) and [one.name for one in failure.plans] == [one.name for one in plans]:
        counts = failure.counts
    else:
        counts = summed_counts(stage_files(executor, plans, rules), plans) if plans else []

    by_file = {file: list(own) for file, own in itertools.groupby(counts, lambda count: count[0])}
    numbers = itertools.count()
    for one in (one for one in found if one.cause is None):
        own = [count for place in range(len(one.plans)) for count in _unfiltered(place, by_file.get(next(numbers), ()))]
        try:
            ingested = IngestStats(one.plans, rules, own).summary()
            check(one.input.spec, ingested.files)
            one.collections = frozenset(ingested.collections)
        except InputError as error:
            one.cause = str(error)
    return found


def _planned(one: ResolvedInput, settings: InputSettings) -> Diagnosis:
    try:
        one = with_files(one)
        digests_of(one)  # Hadoop finds a bad checksum only by reading to the end.
        plans = plan_files([one], "targets", settings, ANY_FIELD)
        require_readable_files(plans)
    except InputError as error:
        return Diagnosis(one, cause=str(error))
    return Diagnosis(one, plans)


def _unfiltered(file: int, counts: Iterable[Count]) -> Iterator[Count]:
    """One file's counts as they would be without the filters, under its number within its input."""
    for _, what, collection, name, n in counts:
        if what == "filtered" and name in _CHOICES:
            yield file, "usable", collection, "", n
        elif (what, name) == ("note", "filtered_blank"):
            yield from ((file, "usable", "", "", -n), (file, "rejected", "", "empty_text", n))
        else:
            yield file, what, collection, name, n
