"""Reading a job's targets and sources."""

from pyspark.sql import SparkSession

from tollspark.errors import InputError
from tollspark.request import Request
from tollspark.stages.posts import Posts, load_posts
from tollspark.store.cache import Cache
from tollspark.store.manifest import Manifest

MAX_COLLECTIONS = 2000


def read_targets(
    spark: SparkSession, cache: Cache, request: Request, previous: Manifest | None = None
) -> tuple[Posts, dict[str, str]]:
    """Also the targets whose input is unusable, with the cause. They do not stop the others."""
    inputs, settings, globs = request.targets, request.target_settings, request.target_collections
    try:
        return _within_limit(load_posts(spark, cache, inputs, "targets", settings, globs), "target"), {}
    except InputError:
        if not isinstance(inputs, list) or len(inputs) < 2:
            raise
        # An input that the filters leave empty is not broken.
        unfiltered, broken = settings.model_copy(update={"since": None, "until": None, "languages": ()}), []
        for one in inputs:
            try:
                load_posts(spark, cache, [one], "targets", unfiltered)
            except InputError as error:
                broken.append((one, str(error)))
        if len(broken) in (0, len(inputs)):
            raise
    usable = [one for one in inputs if all(one is not bad for bad, _ in broken)]
    posts = _within_limit(load_posts(spark, cache, usable, "targets", settings, globs), "target")
    failed = {}
    for one, cause in broken:
        names = [one.spec.name or one.collection]
        if previous and names[0] not in previous.models and not one.spec.name:
            # Its collections were named by a column, which can no longer be read.
            names = [name for name in previous.models if name not in posts.ingested.collections] or names
        failed |= dict.fromkeys(names, cause)
    return posts, failed


def read_sources(spark: SparkSession, cache: Cache, request: Request, targets: Posts) -> Posts:
    """Where one file serves both roles, its target collections are no sources, and their labels are never read."""
    excluded: list[str] = []
    if isinstance(request.sources, list):
        paths = {file.path for one in request.sources for file in one.files}
        if shared := paths & targets.digests.keys():
            named = {file.collection for file in targets.ingested.files if file.path in shared}
            excluded = [name for name in targets.ingested.collections if name in named or None in named or not named]
    elif request.sources is request.targets:
        excluded = list(targets.ingested.collections)
    settings, globs = request.source_settings, request.source_collections
    return _within_limit(load_posts(spark, cache, request.sources, "sources", settings, globs, excluded), "source")


def _within_limit(posts: Posts, role: str) -> Posts:
    if (count := len(posts.ingested.collections)) > MAX_COLLECTIONS:
        raise InputError(
            f"There are {count:,} {role} collections, and the limit is {MAX_COLLECTIONS:,}. Check that "
            f"input.columns.collection names the right column, or choose some with --{role}-collections."
        )
    return posts
