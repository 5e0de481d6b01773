"""Having tasks write a run's `scores/`, and finding the summaries that they leave."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import functions as F

from tollspark.analysis.sums import Sampling
from tollspark.core.errors import InputError
from tollspark.core.scale import Scale
from tollspark.core.schemas import SUBJECT_COLUMNS
from tollspark.inputs.cleaning import Rules
from tollspark.model.batch import Batch
from tollspark.spark.annotators import Sentiment, Theme, groups_of
from tollspark.spark.job import Job
from tollspark.spark.parts import Part, parts_in
from tollspark.spark.posts import Posts
from tollspark.spark.relay import Relay
from tollspark.spark.scorer import WORK, Scorer
from tollspark.spark.task import SUMS, merged, process, summarise
from tollspark.store.manifest import ModelEntry
from tollspark.store.models import Models, copy_models, has_whole_model
from tollspark.store.run import RunFolder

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
        Sentiment({name: entry.model_id for name, entry in models.items()}, scale),
        [Theme(themes)],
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
    done = _summarised(scorer, {name for name in early.keys() & wanted.keys() if not wanted[name].stored.dropped})
    if left := [name for name in wanted if name not in done]:
        last = {part.name: part for part in parts_in(job.previous.path("scores"), run.files)} if job.previous else {}
        parts = [replace(wanted[name], earlier=early.get(name) or last.get(name)) for name in left]
        inputs = {part: list(filter(None, [part.stored, part.earlier])) for part in parts}
        _relay(scorer).run(job.executor, partial(process, scorer=scorer), inputs)
    return scorer


def summarise_scores(job: Job, scorer: Scorer, parts: Iterable[Part]) -> None:
    """Add the summary of parts that Spark has put in `scores/`."""
    _relay(scorer).run(job.executor, partial(summarise, scorer=scorer), {part: [part] for part in parts})


def _relay(scorer: Scorer) -> Relay:
    return Relay({scorer.folder: f"{scorer.folder}/{WORK}/relayed"})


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
