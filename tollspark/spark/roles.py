"""Reading a job's targets and sources, and finding which target inputs are broken when they fail together."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import SparkSession

from tollspark.core.counts import FileSummary, Ingested
from tollspark.core.errors import InputError
from tollspark.inputs.cleaning import Rules
from tollspark.inputs.columns import find
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.paths import ResolvedInput, matches, resolve
from tollspark.inputs.planning import ANY_FIELD, plan_files, require_subject_column
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.inputs.stats import IngestStats
from tollspark.spark.executor import Executor
from tollspark.spark.pieces import Count, Inputs, cached_pieces
from tollspark.spark.posts import Choice, Posts, Watched, load_posts
from tollspark.spark.readers import require_readable_files
from tollspark.spark.request import Request
from tollspark.spark.scorer import Scorer
from tollspark.store.cache import Cache
from tollspark.store.purges import Purged
from tollspark.store.run import Manifest

# An input that these filters leave empty is not broken.
_CHOICES = ("other_collection", "language", "outside_period")

Check = Callable[[InputSpec, Sequence[FileSummary]], None]
"""Raises InputError if an input, which was read as these files, must not be used."""

MAX_COLLECTIONS = 2000


@dataclass
class Diagnosis:
    """One input, with the `cause` if it is unusable, and otherwise the collections that it has posts of."""

    input: ResolvedInput
    plans: list[FilePlan] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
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
    spark: SparkSession,
    cache: Cache,
    inputs: Sequence[ResolvedInput],
    settings: InputSettings,
    choice: Choice,
    check: Check,
) -> list[Diagnosis]:
    """Judge each input on its own, from the counts of its pieces. The attempt that failed has cached most of those."""
    files, found = Watched(inputs), [_planned(one, settings) for one in inputs]
    plans, digests = (
        [plan for one in found for plan in one.plans],
        dict(pair for one in found for pair in one.digests.items()),
    )
    chosen = Inputs(plans, digests, Rules.of(plans, "targets", settings, choice.collections), choice.purged)
    counts = cached_pieces(Executor(spark), cache, chosen, files.require_unchanged).counts
    rules = replace(chosen.rules, collections=())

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
        digests = Watched([one]).digests()  # Hadoop finds a bad checksum only by reading to the end.
        plans = plan_files([one], "targets", settings, ANY_FIELD)
        require_readable_files(plans)
    except InputError as error:
        return Diagnosis(one, cause=str(error))
    return Diagnosis(one, plans, digests)


def _unfiltered(file: int, counts: Iterable[Count]) -> Iterator[Count]:
    """One file's counts as they would be without the filters, under its number within its input."""
    for _, what, collection, name, n in counts:
        if what == "filtered" and name in _CHOICES:
            yield file, "usable", collection, "", n
        elif (what, name) == ("note", "filtered_blank"):
            yield from ((file, "usable", "", "", -n), (file, "rejected", "", "empty_text", n))
        else:
            yield file, what, collection, name, n


def read_targets(
    spark: SparkSession,
    cache: Cache,
    request: Request,
    previous: Manifest | None = None,
    guess: Callable[[Rules], Scorer | None] = lambda _: None,
    check: Check = lambda *_: None,
) -> tuple[Posts, dict[str, str]]:
    """The targets' posts, and the cause for each target whose input is unusable. Those do not stop the others."""
    inputs, settings, globs = request.targets, request.target_settings, request.target_collections
    choice = Choice(globs, purged=Purged.of(request.output))
    try:
        found = [with_files(one) for one in inputs] if isinstance(inputs, list) else inputs
        posts = load_posts(spark, cache, found, "targets", settings, choice, guess)
        for one, spec in enumerate(request.target_specs):
            check(spec, files_of(found[one], posts.ingested) if isinstance(found, list) else posts.ingested.files)
    except InputError:
        if not isinstance(inputs, list) or len(inputs) < 2:
            raise
        diagnoses = diagnose(spark, cache, inputs, settings, choice, check)
        usable = [one.input for one in diagnoses if one.cause is None]
        broken = [(one.input, one.cause) for one in diagnoses if one.cause is not None]
        present = {name for one in diagnoses for name in one.collections}
        failed = {name: cause for one, cause in broken for name in _names_of(one, present, previous, globs)}
        # A glob that only a broken input would have matched is no mistake.
        left = [glob for glob in globs if _matches_any(present, glob) or not _matches_any(failed, glob)]
        if not (present - failed.keys() and broken) or (globs and not left):
            raise
    else:
        return _within_limit(posts, "target"), {}
    # Where a broken input and a usable one share a name, half of that collection must not pass for all of it.
    choice = Choice(left, sorted(present & failed.keys()), ANY_FIELD, choice.purged)
    return _within_limit(load_posts(spark, cache, usable, "targets", settings, choice, guess), "target"), failed


def _matches_any(names: Collection[str], glob: str) -> bool:
    return any(matches(name, [glob]) for name in names)


def _names_of(one: ResolvedInput, present: set[str], previous: Manifest | None, globs: tuple[str, ...]) -> list[str]:
    """The chosen collections of an input that cannot be read."""
    if one.spec.name:
        return [one.spec.name] if matches(one.spec.name, globs) else []
    if previous is None or one.collection in previous.models:
        return [one.collection]
    if not any("collection" in file.columns for file in previous.inputs["targets"].files):
        return [one.collection]
    # A column named them, so they are among those that have gone missing.
    return [name for name in previous.models if name not in present and matches(name, globs)] or [one.collection]


def read_sources(spark: SparkSession, cache: Cache, request: Request, targets: Posts) -> Posts:
    """Where one file serves both roles, its target collections are no sources, and their labels are never read."""
    excluded: list[str] = []
    chosen = sorted({*targets.ingested.collections, *targets.ingested.emptied})
    if isinstance(request.sources, list):
        paths = {file.path for one in request.sources for file in one.files}
        if shared := paths & targets.digests.keys():
            named = {file.collection for file in targets.ingested.files if file.path in shared}
            excluded = [name for name in chosen if name in named or None in named or not named]
    elif request.sources is request.targets:
        excluded = chosen
    settings, globs = request.source_settings, request.source_collections
    # A column that was named for the targets need not be in the sources.
    wishes = settings.columns.by_name()
    found = {
        field
        for file in targets.ingested.files
        for field in wishes
        if find([file.columns.get(field, "")], wishes[field])
    }
    choice = Choice(globs, excluded, sorted(found - {"label"}), Purged.of(request.output))
    sources = load_posts(spark, cache, request.sources, "sources", settings, choice)
    require_subject_column([*targets.ingested.files, *sources.ingested.files], settings)
    return _within_limit(sources, "source")


def _within_limit(posts: Posts, role: str) -> Posts:
    if (count := len(posts.ingested.collections)) > MAX_COLLECTIONS:
        raise InputError(
            f"There are {count:,} {role} collections, and the limit is {MAX_COLLECTIONS:,}. Check that "
            f"input.columns.collection names the right column, or choose some with --{role}-collections."
        )
    return posts
