"""Putting a run's models and scores in its folder. Scores that exist already, and are still right, are taken over."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tollspark.spark.direct_write import identity
from tollspark.spark.early_scores import EarlyScoring
from tollspark.spark.executor import transformed
from tollspark.spark.job import Job
from tollspark.spark.parts import Parts, with_first_column
from tollspark.spark.posts import Posts
from tollspark.spark.scorer import ENCODING, Scorer, count_changed_labels, model_reader, scorer_of
from tollspark.spark.tables import write_table
from tollspark.spark.train import Assignments
from tollspark.store.manifest import RUN_VERSION
from tollspark.store.models import copy_models, has_whole_model

_KEY = ["collection", "id"]


@dataclass(frozen=True)
class Written:
    """A folder of scores, the scorer that wrote them, and the name of each part by its `identity`."""

    parts: Parts
    scorer: Scorer
    names: Mapping[str, str]

    @classmethod
    def of(cls, parts: Parts, scorer: Scorer) -> "Written":
        """Lists the folder."""
        return cls(parts, scorer, {own: name for name in parts.sizes() if (own := identity(name))})


@dataclass(frozen=True)
class ReadyScores:
    """Supplies a part of the scores that `scorer` would give, without scoring."""

    scorer: Scorer
    written: Sequence[Written]

    def __call__(self, posts: Parts, name: str, scores: Parts) -> bool:
        """Put the scores of one part of the posts in place. False if they are not all known."""
        found = [(one, one.names[key]) for one in self.written if (key := identity(name) or "") in one.names]
        for one, theirs in found:
            with suppress(pa.ArrowException, FileNotFoundError):  # The last run is damaged.
                if self._agrees_with(one.scorer, posts, name) and self._take(one, theirs, posts, name, scores):
                    return True
        return False

    def _agrees_with(self, other: Scorer, posts: Parts, name: str) -> bool:
        """The part is read only if the two differ on some of tonight's collections."""
        return self.scorer.agrees_with(other, self.scorer.sizes) or self.scorer.agrees_with(
            other, _read(posts, name, _KEY[:1])[0].unique().to_pylist()
        )

    def _take(self, written: Written, theirs: str, posts: Parts, name: str, scores: Parts) -> bool:
        old, new = f"{written.parts.folder}/{theirs}", f"{scores.folder}/{name}"
        if written.scorer.run_id == self.scorer.run_id:
            # A task may be run again.
            if scores.files.info(new) is None and _n_rows(written.parts, theirs) == _n_rows(posts, name):
                scores.files.replace(old, new)
            return scores.files.info(new) is not None
        # Posts whose id repeats may have left the part since it was scored, or have come back.
        own, known = _read(posts, name, _KEY), _read(written.parts, theirs, _KEY)
        wanted = None if own.equals(known) else pc.is_in(_joined(known), _joined(own))
        if wanted is None and (
            same := with_first_column(scores.files.read(old), written.scorer.run_id, self.scorer.run_id)
        ):
            scores.files.write(new, same)
        elif wanted is None or wanted.true_count == len(own):
            scores.write(name, self._copied(written.parts, theirs, wanted))
        else:
            return False
        return True

    def _copied(self, parts: Parts, name: str, wanted: pa.Array | None) -> Iterator[pa.Table]:
        with parts.reader(name) as part:
            start = 0
            for group in range(part.num_row_groups):
                rows = part.read_row_group(group, use_threads=False)
                rows, start = rows.set_column(0, "run_id", pa.repeat(self.scorer.run_id, len(rows))), start + len(rows)
                yield rows if wanted is None else rows.filter(wanted[start - len(rows) : start])


def _read(parts: Parts, name: str, columns: Sequence[str]) -> pa.Table:
    with parts.reader(name) as part:
        return part.read(columns, use_threads=False)


def _n_rows(parts: Parts, name: str) -> int:
    with parts.reader(name) as part:
        return int(part.metadata.num_rows)


def _joined(ids: pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(*ids.columns, "\x1f").combine_chunks()


def write_scores(job: Job, targets: Posts, assignments: Assignments, early: EarlyScoring | None) -> None:
    """Copies the assigned models into the run, and writes `scores/` with a row for each of their targets' posts."""
    run, assigned = job.run, assignments.targets
    copy_models(((one.entry, one.read) for one in (*assigned.values(), assignments.fallback)), run, job.previous)
    themes = {one: run.model_path(one) for one in assignments.themes.values()}
    scorer = Scorer(
        run.id,
        {name: assignment.entry.model_id for name, assignment in assigned.items()},
        model_reader(job.executor, [(run, assignment.entry) for assignment in assigned.values()], themes),
        assignments.scale,
        targets.ingested.collections,
        targets.kept_columns,
        job.config.output.text,
        targets.subjects if targets.has_subjects else None,
        assignments.themes,
    )
    if assigned:
        own = list(_written_early(scorer, early))
        shortcuts = ReadyScores(scorer, [*own, *_written_before(job, scorer)]), ReadyScores(scorer, own)
        job.executor.transform(scorer.transform, f"{targets.folder}/posts", run.path("scores"), ENCODING, *shortcuts)
        if early:
            early.parts.files.delete(early.parts.folder)
    else:  # A quiet night's table has its columns too.
        write_table(transformed(targets.frame.limit(0), scorer.transform), run.path("scores"))


def _written_early(scorer: Scorer, early: EarlyScoring | None) -> Iterator[Written]:
    if early:
        for parts in early.repaired, early.parts:
            yield Written.of(parts, early.keeping(scorer.kept_columns).scorer)


def _written_before(job: Job, scorer: Scorer) -> Iterator[Written]:
    if (last := job.previous) and last.manifest.format_version == RUN_VERSION:
        theirs = scorer_of(last, scorer.read, {}, last.manifest.config["output"]["text"])
        yield Written.of(
            job.executor.parts(last.path("scores"), ENCODING), replace(theirs, kept_columns=scorer.kept_columns)
        )


def changed_labels(job: Job, targets: Posts, assignments: Assignments) -> dict[str, int]:
    """For replaced models: how many of this run's posts the old one would have labelled differently."""
    old = {
        name: (run, run.manifest.models[name])
        for name, assignment in assignments.targets.items()
        if (run := assignment.replaces) and run.scale == assignments.scale
        if has_whole_model(run, run.manifest.models[name])
    }
    new = {name: (job.run, assignments.targets[name].entry) for name in old}
    old_ids, new_ids = ({name: entry.model_id for name, (_, entry) in side.items()} for side in (old, new))
    if old_ids == new_ids:
        return dict.fromkeys(old, 0)
    read = model_reader(job.executor, [*old.values(), *new.values()])
    return count_changed_labels(targets.essentials, old_ids, new_ids, read, targets.subjects)
