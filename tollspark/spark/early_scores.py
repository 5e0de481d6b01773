"""Scoring posts in the pass that reads them, with the models that the job will most likely use.

That is a guess, and `score.py` takes only those scores that turn out to be right.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa
from threadpoolctl import threadpool_limits

from tollspark.core.errors import InputError
from tollspark.model.batch import Batch
from tollspark.spark.parts import Parts
from tollspark.spark.relay import Relay
from tollspark.spark.scorer import ENCODING, Scorer, model_reader, scorer_of
from tollspark.store.models import Models, has_whole_model
from tollspark.store.run import RunFolder

if TYPE_CHECKING:  # Workers load this module, and have no use for the training code.
    from tollspark.spark.job import Job

# With less input, a second pass costs no more than checking the models would.
MIN_BYTES = 16 << 20
_BYTES_A_POST = 100


class _Abandoned(Exception):
    """Ends the writing of a part, which then never appears."""


@dataclass(frozen=True)
class EarlyScoring:
    """Writes the scores of each part of the posts under the same name, in a hidden folder of the run."""

    scorer: Scorer
    parts: Parts

    @classmethod
    def of(cls, job: "Job", run: RunFolder | None) -> "EarlyScoring | None":
        """With the models of a `run`. None where that would not pay, as with a pretrained model, which is slower."""
        targets = job.request.targets
        size = sum(file.size for one in targets for file in one.files) if isinstance(targets, list) else 0
        parts = job.executor.parts(job.run.path("scores/_early"), ENCODING)
        if size < MIN_BYTES or not job.executor.can_write_both(job.request.output, job.cache.folder):
            return None
        if run is None or not _has_sound_word_models(run):
            return None
        entries, themes = run.manifest.models, {one: run.model_path(one) for one in run.manifest.themes.values()}
        read = model_reader(job.executor, [(run, entry) for entry in entries.values()], themes)
        sizes = dict.fromkeys(entries, size // _BYTES_A_POST // len(entries))
        return cls(replace(scorer_of(run, read, sizes, job.config.output.text), run_id=job.run.id), parts)

    def keeping(self, columns: Sequence[str]) -> "EarlyScoring":
        """The same, for posts that carry these input columns along."""
        return replace(self, scorer=replace(self.scorer, kept_columns=columns))

    def through(self, relay: Relay) -> "EarlyScoring":
        """The same, for tasks that cannot open the run's folder."""
        return replace(self, parts=relay.stand_in(self.parts))

    @property
    def repaired(self) -> Parts:
        """Where a part goes once the posts whose id repeats have been taken out of it."""
        return replace(self.parts, folder=f"{self.parts.folder}/_repaired")

    @contextmanager
    def writer(self, name: str) -> Iterator[Callable[[pa.Table, Batch], None]]:
        """A function that scores some of a part's posts, whose texts the batch has read.

        The scores have the posts' rows, or, if some post has no model, are not written at all.
        """
        unknown: set[str] = set()
        with suppress(_Abandoned), ExitStack() as stack, threadpool_limits(1):
            opened = functools.cache(lambda schema: stack.enter_context(self.parts.writer(name, schema)))

            def score(posts: pa.Table, batch: Batch) -> None:
                unknown.update(posts["collection"].unique().to_pylist() - self.scorer.model_ids.keys())
                if not unknown:
                    rows = self.scorer.rows(posts, batch, self._models)
                    opened(rows.schema).write_table(rows)

            yield score
            if unknown:
                raise _Abandoned

    @functools.cached_property
    def _models(self) -> Models:
        return self.scorer.models()


def _has_sound_word_models(run: RunFolder) -> bool:
    entries = run.manifest.models.values()
    if not entries or any("members_changed" in entry.basis for entry in entries):
        return False
    try:
        for one in run.manifest.themes.values():
            Models.of(run).themes(one)
    except InputError:
        return False
    return all(has_whole_model(run, entry) for entry in entries)
