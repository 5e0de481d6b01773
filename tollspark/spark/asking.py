"""Spending a language model's budget on each target's new posts.

It is asked on the driver, since a retried task would pay twice.
The budget belongs to the posts that are new since some earlier run. A rerun finds the same posts, and their answers.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.config import Config
from tollspark.core.errors import some
from tollspark.core.progress import log
from tollspark.core.scale import Scale
from tollspark.core.schemas import Row
from tollspark.core.subjects import SEPARATOR
from tollspark.llm.question import Prompt, Question
from tollspark.llm.teacher import LanguageModel, batches
from tollspark.model.batch import OFF_TOPIC
from tollspark.model.predictor import Predictor
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.queries import scores_of
from tollspark.spark.sample import order, thinned_to
from tollspark.spark.teachers import day_of, post_of, sample_of, with_stored_answers
from tollspark.store.answers import MAX_LOADED, StoredAnswers
from tollspark.store.cache import fingerprint
from tollspark.store.labels import POST_COLUMNS
from tollspark.store.models import Models, has_whole_model
from tollspark.store.output import Output, new_run_id
from tollspark.store.run import Asked, LlmUsage, RunFolder
from tollspark.training.answers import most_telling, spread_over
from tollspark.training.refit import last_holders
from tollspark.training.sample import Answers, quotas, sample_order
from tollspark.training.sources import screened, with_starter
from tollspark.training.steps import learn_fallback
from tollspark.training.targets import Training

_RANDOM_PART, _ROUNDS, _EXAMPLES = 0.4, 3, 6
_EARLIER_RUNS = 31


@dataclass
class Pool:
    """A target's first new texts in the seeded order, as `rows` with their `copies`, and what was answered of them."""

    name: str
    question: Question
    asked: Asked
    last: RunFolder | None
    budget: int
    rows: list[Row]
    labels: dict[int, str | None]
    """By text key. None is no answer."""
    drawn: set[str]
    """The ids of the posts whose answers are stored as random ones."""
    draw: Row = field(default_factory=dict)
    """What each answer stores of the random draw."""

    @property
    def left(self) -> int:
        """How many posts may still be asked about."""
        return max(min(self.budget, len(self.rows)) - len(self.labels), 0)


@contextmanager
def pools(posts: Posts, names: Sequence[str], output: Output, config: Config, scale: Scale) -> Iterator[Iterator[Pool]]:
    """Each target's pool in turn, so that the driver holds one at a time."""
    llm, sizes, limit = config.llm, posts.ingested.collections, config.sampling.collection_posts
    budgets = quotas(np.array([min(llm.posts, limit, sizes[name]) for name in names]), llm.run_posts)
    budgets = (budgets * (budgets.cumsum() <= llm.run_posts)).tolist()
    holders, store = last_holders(output, new_run_id(), names), StoredAnswers(output)
    runs = [run for run in map(output.run, output.published()[::-1][:_EARLIER_RUNS]) if run.is_whole()]
    digests = posts.frame.groupBy("collection").agg(F.bit_xor(F.xxhash64("text_key", "id")))
    questions = {name: Question(scale.values, llm.about_of(name), llm.instructions) for name in names}
    asked = {
        name: _asked(name, teacher_of(config, questions[name]), digest, runs)
        for name, digest in digests.collect()
        if name in questions
    }
    new = thinned_to(_new_posts(posts, asked, output), sizes, limit, config.seed).groupBy("collection", "text_key")
    first = F.min(F.struct(*(name for name in (*POST_COLUMNS, "lang") if name not in ("collection", "text_key"))))
    texts = new.agg(first.alias("post"), F.count("*").alias("copies")).select("*", "post.*").drop("post").persist()

    def pool(name: str, budget: int) -> Pool:
        own = texts.where(F.col("collection") == name).orderBy(order(config.seed)).limit(limit)
        rows, stored = list(map(post_of, own.collect())), itertools.islice(store.newest(name), MAX_LOADED)
        keys = {row["text_key"] for row in rows}
        known = [row for row in stored if row["teacher"] == asked[name].teacher and row["text_key"] in keys]
        labels, drawn = {row["text_key"]: row["label"] for row in known}, {row["id"] for row in known if row["random"]}
        return Pool(name, questions[name], asked[name], holders.get(name), budget, rows, labels, drawn)

    try:
        yield map(pool, names, budgets)
    finally:
        texts.unpersist()


def teacher_of(config: Config, question: Question) -> str:
    """Equal for answers that may be mixed. The team's examples are left out, or each new label would void them all."""
    return fingerprint(config.llm.name, question.about, question.instructions, question.labels)


def _asked(name: str, teacher: str, digest: int, runs: Sequence[RunFolder]) -> Asked:
    """Posts are new since the last of the `runs`, newest first, that got answers about other posts than tonight's.

    To a new teacher, all are new.
    """
    for run in runs:
        before = run.manifest.llm.targets.get(name) if run.manifest.llm else None
        if before and before.teacher != teacher:
            break
        if before and before.is_done:
            since = before.since if before.digest == digest else run.id
            return Asked(teacher=teacher, digest=digest, since=since if since in [one.id for one in runs] else None)
    return Asked(teacher=teacher, digest=digest)


def _new_posts(posts: Posts, asked: Mapping[str, Asked], output: Output) -> DataFrame:
    by_run, key = defaultdict(list), ["collection", "text_key"]
    for name, one in asked.items():
        by_run[one.since].append(name)
    new = posts.frame.where(F.col("collection").isin(list(asked)))
    for run_id in filter(None, by_run):
        seen = scores_of(posts.spark, [output.run(run_id)]).where(F.col("collection").isin(by_run[run_id]))
        new = new.join(seen.select(*key), key, "left_anti")
    return new


def estimate(posts: Posts, output: Output, config: Config, scale: Scale) -> LlmUsage:
    """About what a run would take, without asking anything."""
    usage = LlmUsage(asked=config.llm.destination)
    with pools(posts, sorted(posts.ingested.collections), output, config, scale) as each:
        for pool in each:
            rows = [row for row in pool.rows if row["text_key"] not in pool.labels][: pool.left]
            for places in batches([row["text"] for row in rows], config.llm.batch):
                own = rows[places.start : places.stop]
                tokens = Prompt([row["text"] for row in own], _about(own, pool.question)).tokens
                usage = usage.plus(posts=len(own), calls=1, input_tokens=tokens[0], output_tokens=tokens[1])
    return usage


def _about(rows: Sequence[Row], question: Question) -> Question:
    return replace(question, subjects=tuple(row["subject"] or None for row in rows))


def ask(job: Job, posts: Posts, training: Training) -> Training:
    """The training, whose targets have the answers that the folder holds once tonight's are added."""
    settings, teachers = job.config.llm, dict[str, str]()
    if settings.name:
        if isinstance(settings.about, dict) and (unknown := settings.about.keys() - posts.ingested.collections.keys()):
            job.warnings.append(f"llm.about names {some(sorted(unknown))}, which is not one of this run's targets.")
        teachers = {name: one.teacher for name, one in _Asking(job, posts, training).spend().items()}
    return replace(training, targets=with_stored_answers(job, posts, training.targets, teachers))


class _Asking:
    """One run's questions."""

    def __init__(self, job: Job, posts: Posts, training: Training) -> None:
        self._job, self._posts, self._training = job, posts, training
        self._model, self._store = LanguageModel(job.config.llm), StoredAnswers(job.output)
        self._paid: dict[tuple[str, int], str | None] = {}
        self._announce = functools.cache(lambda: log.warning("Posts are sent to %s.", job.config.llm.destination))

    def spend(self) -> dict[str, Asked]:
        """Ask about every target, and note in the job what that took."""
        job, asked, short = self._job, dict[str, Asked](), list[str]()
        with pools(self._posts, list(self._training.targets), job.output, job.config, job.scale) as each:
            for pool in each:
                due = pool.left
                if due and not self._model.is_given_up:
                    with job.progress.stage("ask", f"{due:,} posts of {pool.name}", due) as advance:
                        self._spend_on(pool, advance)
                    self._store.compact(job.run.id, pool.name)
                asked[pool.name] = pool.asked.model_copy(update={"is_done": bool(pool.labels) or not due})
                short += [pool.name] * (pool.left > 0 and self._model.is_given_up)
        job.llm = LlmUsage(asked=job.config.llm.destination, targets=asked).plus(**self._model.used)
        if self._model.used["answers"]:
            self._store.note_working(job.config.llm.destination)
        if problems := self._model.problems:
            causes = "; ".join(f"{count:,} because {problem}" for problem, count in problems.most_common())
            stopped = f" It was asked no more, so {some(short)} got fewer answers." if short else ""
            job.warnings.append(f"The language model failed on some posts: {causes}.{stopped} A rerun asks again.")
        return asked

    def _spend_on(self, pool: Pool, advance: Callable[[int], None]) -> None:
        job, labels = self._job, self._training.targets[pool.name].labels
        people = job.cache.load(labels) if labels else None
        pool.question, shown = _with_examples(pool.question, people)
        rows, zone, left = pool.rows, job.config.output.time_zone, pool.left
        n_random = len(rows) if pool.budget >= len(rows) else round(_RANDOM_PART * pool.budget)
        drawn = [rows[place] for place in spread_over([day_of(row, zone) for row in rows])[:n_random]]
        drawn = [row for row in drawn if row["text_key"] not in shown]
        # The rows end at a limit, and how far the seeded order has come there tells how many texts there are.
        reached = sample_order(np.array([rows[-1]["text_key"]]), job.config.seed)[0] / 2**64 + 0.5
        size = round(len(rows) / reached) if len(rows) == job.config.sampling.collection_posts else len(rows)
        pool.draw = {
            "draw": fingerprint(pool.asked.digest, pool.asked.since),
            "draw_size": len(drawn),
            "pool_size": size,
        }
        tried = self._get(pool, drawn, True, left, advance)
        if len(tried) >= left:
            return
        sample, copies = sample_of(rows, self._posts.subjects), np.array([row["copies"] for row in rows])
        chooser, batch = self._chooser(pool), sample.batch()
        log_odds = chooser.combine(batch, np.arange(len(rows)), use_budget=False).log_odds
        on_topic = chooser.predict(batch, use_budget=False).status != OFF_TOPIC
        features, given = sample.collection().rows, set(people.posts.keys.tolist()) if people else set()
        for rounds_left in range(_ROUNDS, 0, -1):
            ranks = [job.scale.rank_of(pool.labels.get(row["text_key"])) for row in rows]
            merit = copies * ~np.isin([row["text_key"] for row in rows], [*pool.labels, *tried, *given])
            merit *= on_topic
            places = most_telling(features, log_odds, np.array(ranks, float), merit, (left - len(tried)) // rounds_left)
            tried += self._get(pool, [rows[place] for place in places], False, left - len(tried), advance)

    def _get(self, pool: Pool, rows: list[Row], random: bool, most: int, advance: Callable[[int], None]) -> list[int]:
        """Store answers about these posts. Gives the text keys, at `most` so many, that had none."""
        job, teacher = self._job, pool.asked.teacher
        facts = {"random": random, "scale": list(map(str, job.scale.values)), "teacher": teacher}
        facts |= {"model": job.config.llm.name, "prompt": pool.question.rules} | pool.draw

        def store(found: list[tuple[Row, str | None]]) -> None:
            hidden = {} if job.config.output.text else {"text": None}
            self._store.add(job.run.id, [row | facts | hidden | {"label": label} for row, label in found])
            pool.labels |= {row["text_key"]: label for row, label in found}
            self._paid |= {(teacher, row["text_key"]): label for row, label in found}

        known = [row for row in rows if row["text_key"] in pool.labels and row["id"] not in pool.drawn]
        new = [row for row in rows if row["text_key"] not in pool.labels][:most]
        store([(row, pool.labels[row["text_key"]]) for row in known])
        store([(row, self._paid[key]) for row in new if (key := (teacher, row["text_key"])) in self._paid])
        if unpaid := [row for row in new if row["text_key"] not in pool.labels]:
            self._announce()
        for reply in self._model.answer([row["text"] for row in unpaid], _about(unpaid, pool.question)):
            store([(unpaid[at], None if rank is None else job.scale.spelling_of(rank)) for at, rank in reply.items()])
            advance(len(reply))
        return [row["text_key"] for row in new]

    def _chooser(self, pool: Pool) -> Predictor:
        """What would score the target without tonight's answers: its last model, or else the pooled one."""
        last, scale = pool.last, self._job.scale
        if last and last.scale.has_classes_of(scale) and has_whole_model(last, last.manifest.models[pool.name]):
            return Models.of(last).open(last.manifest.models[pool.name].model_id)
        return self._pooled

    @functools.cached_property
    def _pooled(self) -> Predictor:
        refs = learn_fallback(with_starter(screened(self._training)))
        return Predictor(self._job.cache.load(refs.model), self._job.cache.load(refs.pooled))


def _with_examples(question: Question, people: Answers | None) -> tuple[Question, set[int]]:
    """With a few of the team's labels, of each class in turn; and their text keys. Random labels come last."""
    if people is None or not len(posts := people.posts):
        return question, set()
    ordered = np.argsort(np.asarray(people.random), kind="stable")
    chosen = ordered[spread_over(posts.labels[ordered].tolist(), evenly=True)[:_EXAMPLES]]
    subjects = [subject.split(SEPARATOR)[0] or None for subject in posts.subject_list or [""] * len(posts)]
    examples = tuple((posts.texts[at].as_py(), subjects[at], question.labels[posts.labels[at]]) for at in chosen)
    return replace(question, examples=examples), set(posts.keys[chosen].tolist())
