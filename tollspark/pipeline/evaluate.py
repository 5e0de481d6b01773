"""Source collections take turns as targets, through the stages that `run` uses."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
from pyspark.sql import SparkSession

from tollspark.analysis.scored_target import ScoredTarget, table_rows
from tollspark.analysis.sums import Aggregate, CollectionAggregate
from tollspark.analysis.tables import SHARES, SUMMARY
from tollspark.core.errors import InputError, some
from tollspark.core.progress import Progress
from tollspark.core.scale import Scale
from tollspark.core.settings import Method
from tollspark.inputs.paths import matches
from tollspark.inputs.planning import require_subject_column
from tollspark.model.batch import UNSUPPORTED_LANGUAGE
from tollspark.model.predictor import Prediction, Predictor
from tollspark.pipeline.measures import MIN_POSTS, OURS, Evaluation, Outcome, baselines
from tollspark.session import on_one_machine
from tollspark.spark.executor import Executor
from tollspark.spark.job import scheduler_for
from tollspark.spark.posts import Choice, load_posts
from tollspark.spark.request import Request
from tollspark.spark.roles import MAX_COLLECTIONS
from tollspark.spark.sample import draw_samples
from tollspark.spark.train import start_training
from tollspark.store.cache import Cache, scratch_cache
from tollspark.store.models import predictor_of
from tollspark.store.run import ModelEntry
from tollspark.training.refit import Assignment
from tollspark.training.sample import Sample, Sampled, Sources
from tollspark.training.steps import learn_models
from tollspark.training.targets import Target, Training, without_texts_of
from tollspark.training.tasks import Call, Task

MAX_ALONE, USUAL_FOLDS = 10, 5

log = logging.getLogger("tollspark")


def hold_out_groups(
    sizes: Mapping[str, int], globs: Sequence[str] = (), n_folds: int | None = None, seed: int = 0
) -> dict[str, list[str]]:
    """Group the sources by `globs`, or else into folds, by group name. `sizes` counts each one's distinct texts."""
    if len(sizes) < 2:
        raise InputError(
            f"There is only one source collection, {min(sizes)}, so none is left to learn from when it is held out. "
            "Give more, or name the column that tells them apart in input.columns.collection."
        )
    if globs:
        return _by_globs(sorted(sizes), globs)
    names = sorted(name for name, size in sizes.items() if size >= MIN_POSTS)
    if not names:
        raise InputError(f"No source collection has {MIN_POSTS} distinct posts, the fewest to measure on. Give more.")
    n_folds = n_folds or (len(names) if len(names) <= MAX_ALONE else USUAL_FOLDS)
    if n_folds >= len(names):
        return {name: [name] for name in names}
    shuffled = np.random.default_rng(seed).permutation(len(names))
    return {f"fold {fold + 1}": sorted(names[place] for place in shuffled[fold::n_folds]) for fold in range(n_folds)}


def _by_globs(names: list[str], globs: Sequence[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for glob in dict.fromkeys(globs):
        group = [name for name in names if matches(name, [glob])]
        if len(group) in (0, len(names)):
            raise InputError(
                f"--hold-out {glob} matches {'every' if group else 'no'} source collection. Hold out some, but not "
                f"all, of {some(names, 20)}."
            )
        if twice := [name for other in groups.values() for name in other if name in group]:
            raise InputError(f"{twice[0]} matches more than one --hold-out. Give each collection one group.")
        groups[glob] = group
    return groups


def evaluate_sources(
    spark: SparkSession, request: Request, globs: Sequence[str], n_folds: int | None, progress: Progress
) -> Evaluation:
    """The request has sources alone. Its output, which may be empty, only lends room to work in."""
    config, method = request.config, request.config.method()
    with _workplace(spark, config.run.cache or request.output) as cache:
        with progress.stage("ingest", "reading and sampling the sources"):
            posts = load_posts(
                spark, cache, request.sources, "sources", request.source_settings, Choice(request.source_collections)
            )
            if len(posts.ingested.collections) > MAX_COLLECTIONS:
                raise InputError(f"There are over {MAX_COLLECTIONS:,} collections. Choose with --source-collections.")
            sources = draw_samples(cache, posts, method).sampled()
            require_subject_column(posts.ingested.files, config.input)
        groups = hold_out_groups({name: one.n_posts for name, one in sources.items()}, globs, n_folds, method.seed)
        scale = Scale(tuple(posts.ingested.scale or ()))
        executor = Executor(spark)
        training = start_training(executor, scheduler_for(executor, config, cache), sources, scale, method, progress)
        evaluation = evaluate_groups(training, groups, scale)
    evaluation.notes += posts.ingested.warnings
    if rejected := posts.ingested.counts.rejected:
        evaluation.notes.append(f"{rejected:,} source records were unusable; `tollspark ingest` lists them.")
    if method.outside.tables:
        evaluation.notes.append("outside.tables scores target posts, so it was not used.")
    if not globs and (small := len(sources) - sum(map(len, groups.values()))):
        evaluation.notes.append(f"{small:,} collections with fewer than {MIN_POSTS} distinct posts were not held out.")
    return evaluation


@contextmanager
def _workplace(spark: SparkSession, folder: str) -> Iterator[Cache]:
    if not folder and not on_one_machine(spark):
        raise InputError("On a cluster, evaluate needs a folder that the executors can reach. Give --output DIR.")
    with ExitStack() as stack:
        parent = folder or stack.enter_context(tempfile.TemporaryDirectory(prefix="tollspark-"))
        yield stack.enter_context(scratch_cache(parent))


def evaluate_groups(training: Training, groups: dict[str, list[str]], scale: Scale) -> Evaluation:
    """Hold out each group of the training's sources in turn, and measure its collections as targets."""
    scheduler, sources, evaluation, tasks = training.scheduler, training.sources, Evaluation(scale), {}
    for number, (group, names) in enumerate(groups.items(), 1):
        log.info("Holding out group %d of %d: %r", number, len(groups), group)
        rest, targets = split_sources(training, names)
        if not rest:
            evaluation.notes.append(f"{group} was not measured: it holds every text of the other sources too.")
            continue
        for name, refs in learn_models(replace(training, sources=rest, targets=targets)).items():
            arguments = (
                sources[name].ref,
                Call("open", predictor_of, (refs.model, refs.pooled, refs.weights)),
                training.method,
            )
            tasks[name] = Task("measure", measure, arguments, sources[name].n_posts)
            evaluation.groups[name] = group
    with training.progress.stage("measure", "beside the pooled model, VADER and in-domain training"):
        scheduler.build(tasks.values())
    for name, task in tasks.items():
        if cause := scheduler.failures.get(task.result):
            evaluation.notes.append(f"{name} was not measured: {cause}")
        else:
            evaluation.outcomes[name] = scheduler.cache.load(task.result)
    if not evaluation.outcomes:
        raise InputError(f"Nothing could be measured. {evaluation.notes[0]} Give other sources, or other groups.")
    measured = sum(int(outcome.confusions[OURS].sum()) for outcome in evaluation.outcomes.values())
    if foreign := sum(sources[name].n_posts for name in evaluation.outcomes) - measured:
        evaluation.notes.append(f"{foreign:,} posts in a language that the other sources lack were left out.")
    return evaluation


def split_sources(training: Training, held_out: Sequence[str]) -> tuple[Sources, dict[str, Target]]:
    """The other sources without any text of the held-out ones, and those as targets without their labels."""
    cache, sources = training.scheduler.cache, training.sources
    others = {name: sources[name] for name in sorted(sources.keys() - set(held_out))}
    rest, targets = without_texts_of(cache, others, [sources[name] for name in held_out]), {}
    for name in held_out:
        sample = cache.load(sources[name].ref)
        unlabelled = Sampled(cache.add_value(replace(sample, labels=sample.labels[:0])), len(sample))
        targets[name] = training.target(name, unlabelled, rest)
    return rest, targets


def measure(posts: Sample, predictor: Predictor, method: Method) -> Outcome:
    """How a model, and the baselines, do on a held-out source's labelled posts."""
    prediction = predictor.predict(posts.batch())
    supported = prediction.status != UNSUPPORTED_LANGUAGE
    if not supported.any():
        raise InputError("its language is not that of the other sources.")
    posts, prediction = posts.take(supported), Prediction(*(column[supported] for column in prediction))
    ranks = {OURS: prediction.ranks} | baselines(posts, predictor.pooled, method)
    rows = _as_a_run_would_say(predictor, prediction)
    return Outcome.of(posts.labels, ranks, prediction.confidence, rows["shares"], rows["summary"][0])


def _as_a_run_would_say(predictor: Predictor, prediction: Prediction) -> dict[str, list[dict]]:
    n_posts, n_classes = prediction.probabilities.shape
    counts = np.bincount(prediction.ranks, minlength=n_classes)
    whole = Aggregate(counts, counts, 0 * counts, 0 * counts)
    aggregate = CollectionAggregate(whole, by_status=Counter(ok=n_posts), confidence=float(prediction.confidence.sum()))
    unsaved = Assignment(ModelEntry(model_id="", pooled_id="", since=""), lambda _: b"", "new")
    target = ScoredTarget("", Scale(tuple(range(n_classes))), unsaved, lambda _: predictor, aggregate)
    return table_rows([target], [SHARES, SUMMARY])
