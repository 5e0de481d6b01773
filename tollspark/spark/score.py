"""Having tasks write a run's `scores/`, and joining the summaries that they leave."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from tollspark.analysis.mentions import mentions_beside
from tollspark.analysis.sums import SAMPLE_SCHEMA, Sampling, merge_sums
from tollspark.core.errors import InputError
from tollspark.core.scale import Scale
from tollspark.core.schemas import SUBJECT_COLUMNS
from tollspark.inputs.cleaning import Rules
from tollspark.model.batch import Batch
from tollspark.spark.annotators import Sentiment, Theme, ThemeLabels, groups_of
from tollspark.spark.job import Job
from tollspark.spark.parts import Part, parts_in
from tollspark.spark.posts import Posts
from tollspark.spark.relay import Relay
from tollspark.spark.scans import reduce
from tollspark.spark.scorer import WORK, Scorer
from tollspark.spark.tables import Batches, Table, scan, write_table
from tollspark.spark.task import SAMPLE, SUMS, merged, process, summarise
from tollspark.store.models import Models, copy_models, has_whole_model
from tollspark.store.run import ModelEntry, RunFolder

_BYTES_A_POST = 100


def scorer_for(
    job: Job,
    holder: RunFolder,
    models: Mapping[str, ModelEntry],
    themes: Mapping[str, str],
    scale: Scale,
    rules: Rules,
    sizes: Mapping[str, int],
) -> Scorer:
    """A scorer for the job's run, with models and themes that the run `holder` stores."""
    ids, output = [*(one for entry in models.values() for one in entry.file_ids), *themes.values()], job.config.output
    return Scorer(
        job.run.id,
        job.run.files,
        job.run.path("scores"),
        sentiment := Sentiment({name: entry.model_id for name, entry in models.items()}, scale),
        [Theme(themes), ThemeLabels(sentiment, Theme(themes))],
        job.executor.share_files({one: holder.model_path(one) for one in ids}),
        sizes,
        rules,
        output.text,
        Sampling(output.time_zone, output.events),
    )


def likely_scorer(job: Job, last: RunFolder | None, rules: Rules) -> Scorer | None:
    """With the models of the `last` run, which the job will most likely keep. A wrong guess only costs time.

    None where it would cost too much, as with a pretrained model, or where one task cannot write in both folders.
    """
    cache, run = job.cache, job.run
    if not (
        cache.files.open_to_workers or run.files.open_to_workers or cache.folder.startswith(f"{job.output.folder}/")
    ):
        return None
    models = last.manifest.models if last else {}
    if not (last and models) or any("members_changed" in entry.basis for entry in models.values()):
        return None
    try:
        for one in last.manifest.themes.values():
            Models.of(last).themes(one)
    except InputError:
        return None
    if not all(has_whole_model(last, entry) for entry in models.values()):
        return None
    targets = job.request.targets if isinstance(job.request.targets, list) else []
    n_posts = sum(file.size for one in targets for file in one.files) // _BYTES_A_POST
    return scorer_for(
        job, last, models, last.manifest.themes, last.scale, rules, dict.fromkeys(models, n_posts // len(models))
    )


def write_scores(job: Job, posts: Posts) -> Scorer:
    """Copies the assigned models into the run, and gives `scores/` a row for each of their targets' posts.

    Parts that were written while the posts were parsed stay if they are right.
    """
    run = job.run
    copy_models(((one.entry, one.read) for one in (*job.models.values(), job.fallback)), run, job.previous)
    scorer = scorer_for(job, run, job.entries, job.themes, job.scale, posts.rules, posts.ingested.collections)
    wanted = {scorer.part_for(part).name: part for part in posts.parts}
    early = {part.name: part for part in parts_in(scorer.folder, run.files)}
    for name in early.keys() - wanted.keys():
        run.files.delete(early[name].path)
        run.files.delete(mentions_beside(early[name].path))
    done = _summarised(scorer, {name for name in early.keys() & wanted.keys() if not wanted[name].stored.dropped})
    if left := [name for name in wanted if name not in done]:
        last = {part.name: part for part in parts_in(job.previous.path("scores"), run.files)} if job.previous else {}
        parts = [replace(wanted[name], earlier=early.get(name) or last.get(name)) for name in left]
        inputs = {part: list(filter(None, [part.stored, part.earlier])) for part in parts}
        _relay(scorer).run(job.executor, functools.partial(process, scorer=scorer), inputs)
    return scorer


def summarise_scores(job: Job, scorer: Scorer, parts: Iterable[Part]) -> None:
    """Add the summary of parts that Spark has put in `scores/`."""
    _relay(scorer).run(job.executor, functools.partial(summarise, scorer=scorer), {part: [part] for part in parts})


def _relay(scorer: Scorer) -> Relay:
    return Relay(scorer.relayed)


def _summarised(scorer: Scorer, final: set[str]) -> set[str]:
    """Keeps the summaries that cover only `final` parts, each once, and gives those parts."""
    done, kept = set[str](), set[str]()
    for part in parts_in(f"{scorer.folder}/{SUMS}", scorer.files):
        if (names := set(part.note())) <= final - done:
            done, kept = done | names, kept | {part.name}
    for part in parts_in(f"{scorer.folder}/{WORK}", scorer.files):
        if part.name not in kept:
            scorer.files.delete(part.path)
    return done


def changed_labels(job: Job, targets: Posts) -> dict[str, int]:
    """For replaced models: how many of this run's posts the old one would have labelled differently."""
    old = {
        name: (run, run.manifest.models[name])
        for name, assignment in job.models.items()
        if assignment.status == "replaced" and (run := assignment.last) and run.scale == job.scale
        if has_whole_model(run, run.manifest.models[name])
    }
    new, subjects = {name: (job.run, job.models[name].entry) for name in old}, targets.subjects
    both = [Sentiment({name: one.model_id for name, (_, one) in side.items()}, job.scale) for side in (old, new)]
    if both[0] == both[1]:
        return dict.fromkeys(old, 0)
    held = (*old.values(), *new.values())
    read = job.executor.share_files({one: run.model_path(one) for run, entry in held for one in entry.file_ids})

    def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        models = Models(read)
        for rows in merged(batches):
            batch, groups = Batch(rows["text"], subjects=subjects.of_rows(rows)), groups_of(rows["collection"])
            pairs = zip(*(one.predictions(batch, groups, models, use_budget=False) for one in both), strict=True)
            changed = [int((before.ranks != after.ranks).sum()) for before, after in pairs]
            yield pa.record_batch({"collection": list(groups), "changed": changed})

    posts = targets.frame.where(F.col("collection").isin(list(old))).select("collection", "text", *SUBJECT_COLUMNS)
    totals = posts.mapInArrow(count, "collection string, changed long").groupBy("collection").sum("changed")
    return dict(map(tuple, totals.collect()))


class Summaries:
    """The `sums` of a run's scores and each target's samples, from what the scorer's tasks left in its folder."""

    def __init__(self, spark: SparkSession, scorer: Scorer) -> None:
        sums, self._sample = (
            Table(spark, parts_in(f"{scorer.folder}/{name}", scorer.files)) for name in (SUMS, SAMPLE)
        )
        self.sums = reduce(sums, sums.schema.names, lambda rows: merge_sums(pa.table(rows)), merge_sums)
        self._limits, self._folder = scorer.sampling.limits(self.sums), f"{scorer.folder}/{WORK}/by_target"
        self._places = {name: place for place, name in enumerate(self._limits.uniform)}
        self._samples_of = functools.lru_cache(1)(self._read)

    def most_seen(self, name: str) -> pa.Table:
        """The post with the most reach of each of the target's days, themes and labels."""
        return self._samples_of(name)[2]

    def uniform(self, name: str) -> pa.Table:
        """A sample in which each of the target's posts is as likely as any other."""
        return self._samples_of(name)[0]

    def daily(self, name: str) -> pa.Table:
        """A sample of each day on which the target has posts."""
        return self._samples_of(name)[1]

    def _read(self, name: str) -> tuple[pa.Table, pa.Table, pa.Table]:
        if (drawn := self._in_memory) is not None:
            return self._limits.split(name, drawn.filter(pc.field("collection") == name))
        own = Table(self._sample.spark, parts_in(f"{self._folder}/place={self._places[name]}"))
        batches = (batch.cast(SAMPLE_SCHEMA) for batch in own.batches(SAMPLE_SCHEMA.names))
        return self._limits.split(name, pa.Table.from_batches(batches, SAMPLE_SCHEMA))

    @functools.cached_property
    def _in_memory(self) -> pa.Table | None:
        """A small run's samples. Spark sorts a large one's by target, and the driver holds one target's at a time."""
        limits, names, columns = self._limits, pa.array(list(self._places), pa.string()), SAMPLE_SCHEMA.names
        if self._sample.is_small:
            return pa.Table.from_batches(limits.draw(self._sample.batches(columns)), SAMPLE_SCHEMA)

        def placed(batches: Batches) -> Iterator[pa.RecordBatch]:
            return (
                rows.append_column("place", pc.index_in(rows["collection"], names)) for rows in limits.draw(batches)
            )

        rows = scan(self._sample, columns, placed, SAMPLE_SCHEMA.append(pa.field("place", pa.int32())))
        write_table(rows.repartition("place"), self._folder, by="place")
        return None
