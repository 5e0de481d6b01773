"""Reading a job's targets and sources."""

from collections.abc import Collection

from pyspark.sql import SparkSession

from tollspark.core.errors import InputError
from tollspark.execution.executor import Executor
from tollspark.inputs.columns import find
from tollspark.inputs.matching import matches
from tollspark.inputs.paths import ResolvedInput
from tollspark.inputs.planning import ANY_FIELD, require_subject_column
from tollspark.stages.ingest.diagnosis import Check, diagnose, files_of, with_files
from tollspark.stages.ingest.posts import Posts, load_posts
from tollspark.stages.request import Request
from tollspark.stages.score.early import EarlyScoring
from tollspark.store.cache import Cache
from tollspark.store.manifest import Manifest
from tollspark.store.purges import Purged

MAX_COLLECTIONS = 2000


def read_targets(
    spark: SparkSession,
    cache: Cache,
    request: Request,
    previous: Manifest | None = None,
    early: EarlyScoring | None = None,
    check: Check = lambda *_: None,
) -> tuple[Posts, dict[str, str]]:
    """The targets' posts, and the cause for each target whose input is unusable. Those do not stop the others."""
    inputs, settings, globs = request.targets, request.target_settings, request.target_collections
    purged, last = Purged.of(request.output), previous.inputs["targets"].fingerprint if previous else None
    try:
        found = [with_files(one) for one in inputs] if isinstance(inputs, list) else inputs
        posts = load_posts(spark, cache, found, "targets", settings, globs, (), (), purged, last, early)
        for one, spec in enumerate(request.target_specs):
            check(spec, files_of(found[one], posts.ingested) if isinstance(found, list) else posts.ingested.files)
    except InputError as error:
        if not isinstance(inputs, list) or len(inputs) < 2:
            raise
        diagnoses = diagnose(Executor(spark), inputs, settings, error, check)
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
    rest = load_posts(
        spark, cache, usable, "targets", settings, left, sorted(present & failed.keys()), ANY_FIELD, purged, last, early
    )
    return _within_limit(rest, "target"), failed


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
    sources = load_posts(
        spark,
        cache,
        request.sources,
        "sources",
        settings,
        globs,
        excluded,
        sorted(found - {"label"}),
        Purged.of(request.output),
    )
    require_subject_column([*targets.ingested.files, *sources.ingested.files], settings)
    return _within_limit(sources, "source")


def _within_limit(posts: Posts, role: str) -> Posts:
    if (count := len(posts.ingested.collections)) > MAX_COLLECTIONS:
        raise InputError(
            f"There are {count:,} {role} collections, and the limit is {MAX_COLLECTIONS:,}. Check that "
            f"input.columns.collection names the right column, or choose some with --{role}-collections."
        )
    return posts
