"""What makes tonight's target the one of earlier nights: its name, and the columns and ids of its files.

Labels, models and the history go by the name. Where that comes from a path, the path may change from night to night.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pyspark.sql import functions as F

from tollspark.core import __version__
from tollspark.core.counts import FileSummary
from tollspark.core.errors import InputError
from tollspark.core.schemas import SHORT_ID
from tollspark.fs.files import file_system
from tollspark.inputs.columns import fold
from tollspark.inputs.layouts.tools import IngestedPosts
from tollspark.inputs.paths import ResolvedInput, plain_name
from tollspark.inputs.settings import InputSpec
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.queries import scores_of
from tollspark.spark.roles import files_of
from tollspark.store.run import RUN_VERSION, RunFolder

# A target that has been away for more runs than this goes on only under its very name.
_RUNS = 31
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATES = (
    r"20\d\d\W?[01]\d\W?[0-3]\d(?:[t\W]?[0-2]\d\W?[0-5]\d(?:\W?[0-5]\d)?z?)?",
    r"20\d\d\W\d\d?\W\d\d?|\d\d?\W\d\d?\W(?:20)?\d\d|20\d\d\W(?:w|[01])\d\d?",
    rf"(?:\d\d?\W?{_MONTH}|(?<![a-z]){_MONTH}\W?\d\d?)\W{{0,2}}20\d\d",
)
_DATE = re.compile(rf"(?<!\d)(?:{'|'.join(_DATES)})(?!\d)| ?\(\d+\)$")
_FIELDS = {"text": "text", "created_at": "time", "id": "id"}
_FEW_POSTS = 10


def undated(name: str) -> str:
    """A name without its date, and without the number that a browser adds to a second download."""
    return fold(_DATE.sub("", name.lower().replace("_", "-")))


class EarlierTargets:
    """The targets that an output folder's latest runs read, and the files that each came from."""

    def __init__(self, job: Job, saved: RunFolder | None = None) -> None:
        """`saved` is the run whose models `score` uses."""
        self._job = job
        self._runs = [*map(job.output.run, reversed(job.output.published()[-_RUNS:])), *filter(None, [saved])]

    @functools.cached_property
    def _files(self) -> dict[str, tuple[RunFolder, list[FileSummary]]]:
        """By `_feed_of`, newest first: the last run that knows its files, and those files."""
        found: dict[str, tuple[RunFolder, list[FileSummary]]] = {}
        for run in filter(RunFolder.is_whole, self._runs):
            failed, files = run.manifest.alerts.failed_targets, run.manifest.inputs["targets"].files
            read = (file for file in files if file.counts.read and file.collection not in failed)
            for file in (*read, *run.manifest.stale_files):
                if found.setdefault(_feed_of(file), (run, []))[0] is run:
                    found[_feed_of(file)][1].append(file)
        return found

    def files_of_failed(self, posts: Posts) -> list[FileSummary]:
        """What tonight's manifest must hand on, since pruning may remove the run that read a failed target."""
        if not self._job.failed:
            return []
        read = set(map(_feed_of, posts.ingested.files)) - self._job.failed.keys()
        unread = (own for feed, (run, own) in self._files.items() if feed not in read and run is self._runs[0])
        return [file for own in unread for file in own if file.collection in (None, *self._job.failed)]

    def _away(self, present: Sequence[str]) -> Iterator[tuple[str, RunFolder, list[FileSummary]]]:
        """The earlier targets whose name may have come from a path, and that are not among these."""
        for name, (run, files) in self._files.items():
            if name not in present and all(file.collection and _has_path_name(file) for file in files):
                yield name, run, files

    def continued(self, inputs: Sequence[ResolvedInput]) -> list[ResolvedInput]:
        """The inputs, of which each that is plainly an earlier target under a new path has that target's name."""
        tonight, found = [one.spec.name or one.collection for one in inputs], list(inputs)
        for place, one in enumerate(inputs):
            if one.spec.name or one.collection in self._files:
                continue
            fitting = [
                (name, run)
                for name, run, files in self._away(tonight)
                if "collection" not in files[0].columns and _is_same_feed(one, name, files)
            ]
            # Earlier releases made a target of each dated file, and the newest of those goes on.
            if names := [name for name, run in fitting if run is fitting[0][1]]:
                if len(names) > 1:
                    raise _unnamed(one, one.collection, names, "it fits them all")
                if any(other in self._files and undated(other) == undated(one.collection) for other in tonight):
                    raise _unnamed(one, one.collection, names, "another of tonight's inputs is dated in the same way")
                found[place] = replace(one, collection=names[0])
                self._job.warnings.append(
                    f"{one.spec.path} goes on as the target {names[0]}. To choose for yourself, give it as NAME=PATH, "
                    "or give its [[targets]] entry a `name`."
                )
        return found

    def require_clear_names(self, posts: Posts) -> None:
        """Stop where a target that is named after its path is new, and may be an earlier one that is missing."""
        present = [*posts.ingested.collections, *posts.ingested.emptied, *self._job.failed]
        for one in self._job.request.targets if isinstance(self._job.request.targets, list) else ():
            files = [] if one.spec.name else files_of(one, posts.ingested)
            names = {
                file.collection or "" for file in files if _has_path_name(file)
            } & posts.ingested.collections.keys()
            for new, (name, run, _) in itertools.product(sorted(names - self._files.keys()), self._away(present)):
                if re.sub(r"\d", "", undated(name)) == re.sub(r"\d", "", undated(new)):
                    raise _unnamed(one, new, [name], "their names differ only in numbers")
                if run is self._runs[0] and self._share_posts(posts, new, run, name):
                    raise _unnamed(one, new, [name], "they hold many of the same posts")

    def _share_posts(self, posts: Posts, new: str, run: RunFolder, old: str) -> bool:
        key, smaller = (
            ["source_id", "text_key"],
            min(posts.ingested.collections[new], run.manifest.inputs["targets"].collections.get(old, 0)),
        )
        now, then = (
            rows.where(F.col("collection") == name).select(F.xxhash64(*key))
            for rows, name in ((posts.frame, new), (scores_of(posts.spark, [run]), old))
        )
        return now.intersect(then).count() > max(_FEW_POSTS, smaller / 5)

    def require_same_columns(self, spec: InputSpec, files: Sequence[FileSummary]) -> None:
        """Refuse an input's `files` if the guess at a text, time or id column is not what it was for their target."""
        wishes = self._job.config.input.options_for(spec).columns
        columns_of = functools.cache(self._columns_of)
        # A tool's layout is no guess.
        for file in (file for file in files if file.counts.read and not file.flavour):
            feed = _feed_of(file)
            if feed not in self._files and not file.collection and len(self._job.request.target_specs) == 1:
                feed = next((name for name, (_, own) in self._files.items() if not own[0].collection), feed)
            # The first release knew only the usual names, and posts keep the ids that it gave them as former ids.
            if feed not in self._files or self._files[feed][0].manifest.format_version == 1:
                continue
            for field, role in _FIELDS.items():
                now, wish, by_path = file.columns.get(field, ""), getattr(wishes, field), columns_of(feed, field)
                known = by_path.get(file.path) or by_path[None]
                is_named = isinstance(wish, int) or (wish is not None and fold(wish) == fold(now))
                if not is_named and fold(now) not in map(fold, known):
                    raise InputError(
                        f"In {file.path}, {_called(now)} would be read as the {role}, where earlier runs read "
                        f"{_called(max(known))}. Name the right column, as in --set 'input.columns.{field}=\"{now}\"'."
                    )

    def _columns_of(self, feed: str, field: str) -> dict[str | None, set[str]]:
        """The columns that a field was read from, by path, and under None in any of the feed's files."""
        found: dict[str | None, set[str]] = {}
        for file, path in ((one, path) for one in self._files[feed][1] for path in (one.path, None)):
            found.setdefault(path, set()).add(file.columns.get(field, ""))
        return found

    def reused_ids(self, posts: Posts) -> dict[str, str]:
        """The cause for each target whose short ids mostly named other texts in its last run."""
        if any(
            self._job.config.input.options_for(spec).columns.id is not None for spec in self._job.request.target_specs
        ):
            return {}
        causes, short = {}, {_feed_of(file) for file in posts.ingested.files if file.id_kind == "short"}
        runs = {self._files[feed][0] for feed in short & self._files.keys()}
        for run in (run for run in runs if run.id in self._job.earlier and not reads_all_of(self._job, run, posts)):
            plain = F.col("post_key").isNull() & F.col("subject").isNull() & F.col("id").rlike(SHORT_ID)
            sides = {"now": posts.frame, "past": scores_of(posts.spark, [run], ["subject"])}
            now, then = (rows.where(plain).alias(side) for side, rows in sides.items())
            changed = now.join(then, ["collection", "id"]).where("now.text_key != past.text_key").groupBy("collection")
            counts = changed.agg(F.count("*"), F.count_if(F.expr("now.created_at != past.created_at")))
            for name, count, n_moved in counts.collect():
                sizes = posts.ingested.collections[name], run.manifest.inputs["targets"].collections.get(name)
                # An edit keeps its post's time, so where times differ even a few posts are evidence.
                if max(count * (count > _FEW_POSTS), n_moved) > min(filter(None, sizes)) / 2:
                    causes[name] = (
                        f"{count:,} ids of {name} named other texts in run {run.id}, and tonight's posts would replace "
                        "those in the history. If each export has ids of its own, --set 'input.columns.id=\"\"'. If "
                        "the posts were edited, name the id column in input.columns.id."
                    )
        return causes


def _feed_of(file: FileSummary) -> str:
    """The file's target, or if it holds several, its path without dates."""
    return file.collection or _undated_path(file.path)


def _has_path_name(file: FileSummary) -> bool:
    """`tollspark ingest` writes such a name into a column."""
    return "collection" not in file.columns or file.flavour == IngestedPosts.name


def _is_same_feed(one: ResolvedInput, name: str, files: Sequence[FileSummary]) -> bool:
    """Whether the input or one of its files is named as that target but for a date, or lies where its files did."""
    if undated(name) and undated(name) in {
        undated(one.collection),
        *(undated(plain_name(own.path)) for own in one.files),
    }:
        return True
    root = file_system(one.spec.path).info(one.spec.path) if one.files else None
    places = {_undated_path(own.path) for own in one.files}
    folder = f"{_undated_path(root.path)}/" if root and root.is_folder else None
    return any(
        path in places or (folder and path.startswith(folder)) for path in (_undated_path(own.path) for own in files)
    )


def _undated_path(path: str) -> str:
    folder, extension = os.path.splitext(path)
    return "/".join(map(undated, folder.split("/"))) + extension


def _called(column: str) -> str:
    return f"the column {column!r}" if column else "no column"


def _unnamed(one: ResolvedInput, new: str, names: Sequence[str], reason: str) -> InputError:
    return InputError(
        f"{one.spec.path} would be a new target, {new}, but it may be the earlier {' or '.join(names)}: "
        f"{reason}. Name it: {names[0]}={one.spec.path} goes on with that target's labels, model and history, and "
        f"{new}={one.spec.path} starts anew."
    )


def reads_all_of(job: Job, run: RunFolder, posts: Posts) -> bool:
    """Whether tonight's `posts` come from all of a run's target files, unchanged and read in the same way."""
    theirs, settings = run.manifest, job.config.model_dump(mode="json", include={"input", "targets"})
    files = {(file.path, file.collection) for file in posts.ingested.files}
    record = theirs.inputs["targets"]
    return (
        (theirs.format_version, theirs.tollspark_version, theirs.as_of) == (RUN_VERSION, __version__, job.request.as_of)
        and all(theirs.config.get(name) == value for name, value in settings.items())
        and bool(record.digests)
        and record.digests.items() <= posts.digests.items()
        and all((file.path, file.collection) in files for file in record.files)
    )
