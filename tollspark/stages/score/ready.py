"""Scores that exist already: those that the ingest wrote early, and the last run's for posts that have not changed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tollspark.execution.constant_column import with_first_column
from tollspark.execution.parts import Parts
from tollspark.stages.ingest.saved_pieces import identity
from tollspark.stages.score.scorer import Scorer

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
