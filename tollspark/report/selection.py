"""Choosing posts to act on from a run's scores, and how urgent each is. It holds a bounded number of rows at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.mentions import by_mention
from tollspark.analysis.sums import EPOCH, NO_DAY, day_numbers
from tollspark.core.errors import InputError, some
from tollspark.core.schemas import has_own
from tollspark.inputs.fields import as_mask
from tollspark.model.decisions import class_signs
from tollspark.store.run import RunFolder, score_columns
from tollspark.text.hashes import hash_texts

URGENCY = "_tollspark_urgency"
_HELD_BATCHES = 50


@dataclass(frozen=True)
class Wanted:
    """What a post must meet. With `themes`, a label and a confidence are those of the post's mention of the theme."""

    labels: Sequence[str] = ()
    themes: Sequence[str] = ()
    min_confidence: float | None = None
    since: date | None = None
    until: date | None = None
    min_reach: int | None = None
    new: bool = False
    clashing: bool = False

    def __bool__(self) -> bool:
        return self != Wanted()


class Selection:
    """The posts of a run that are `wanted`. Raises InputError for a wish that the run cannot meet."""

    def __init__(self, run: RunFolder, wanted: Wanted) -> None:
        self._run, self._wanted, self._signs = run, wanted, class_signs(len(run.scale))
        self._own = [name for name in score_columns(run) if has_own(score_columns(run), name)]
        self._ranks = [run.scale.rank_of(label) for label in wanted.labels]
        if None in self._ranks:
            raise InputError(
                f"--label {wanted.labels[self._ranks.index(None)]} is not one of {list(run.scale.values)}."
            )
        known = {row["theme"] for row in run.rows("themes")} if wanted.themes else set()
        for theme in sorted(set(wanted.themes) - known):
            raise InputError(
                f"The run has no theme {theme!r}. Choose from: {some(map(repr, sorted(known))) or 'none'}."
            )
        if wanted.min_reach and not any(row.get("reach") for row in run.rows("shares")):
            raise InputError("The run's posts have no reach. Run again with input.columns.reach, or drop --min-reach.")
        self._ratings = {(row["collection"], row["input_label"]): row["sign"] for row in run.rows("ratings")}
        if wanted.clashing and not self._ratings:
            raise InputError("The run's posts came with no ratings, so none can clash. Drop --clashing.")

    def of(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The wanted rows of these scores, each with its URGENCY as the last column."""
        chosen = filter(len, map(self._chosen, batches))
        return self._new(chosen) if self._wanted.new and self._run.manifest.previous_run else chosen

    def _chosen(self, posts: pa.RecordBatch) -> pa.RecordBatch:
        wanted, ranks = self._wanted, posts["label_rank"].to_numpy()
        urgency = self._urgency(ranks, posts["confidence"].to_numpy())
        if wanted.themes:
            urgency[~as_mask(pc.is_in(posts["theme"], pa.array(wanted.themes)))] = np.nan
        if wanted.themes and "theme_labels" in self._own:
            said = by_mention(posts.select(["theme_labels"]).append_column("row", pa.array(np.arange(len(posts)))))
            rows, ranks_said, confidence = (said[name].to_numpy() for name in ("row", "label_rank", "confidence"))
            is_about = as_mask(pc.is_in(said["mention"], pa.array(wanted.themes)))
            urgency[rows] = np.nan
            np.fmax.at(urgency, rows[is_about], self._urgency(ranks_said, confidence)[is_about])
        reach = posts["reach"].fill_null(0).to_numpy() if "reach" in self._own else np.zeros(len(posts))
        kept = (
            ~np.isnan(urgency)
            & (reach >= (wanted.min_reach or 0))
            & as_mask(pc.not_equal(posts["status"], "off_topic"))
        )
        if wanted.since or wanted.until:
            first, last = ((day - EPOCH).days for day in (wanted.since or date.min, wanted.until or date.max))
            days = day_numbers(posts["created_at"], self._run.manifest.time_zone)
            kept &= (days != NO_DAY) & (first <= days) & (days <= last)
        if wanted.clashing:
            pairs = zip(posts["collection"].to_pylist(), posts["input_label"].to_pylist(), strict=True)
            kept &= self._signs[ranks] * np.array([self._ratings.get(pair, 0) for pair in pairs]) < 0
        urgency = (urgency * (1 + np.log10(1 + reach))).astype(np.float32)
        return posts.append_column(URGENCY, pa.array(urgency)).filter(kept)

    def _urgency(self, ranks: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """From 1 for a sure complaint of the lowest class to -1; NaN for a label that is not wanted."""
        fits = (confidence >= (self._wanted.min_confidence or 0)) & (
            np.isin(ranks, np.array(self._ranks)) | (not self._ranks)
        )
        return np.where(fits, np.linspace(1, -1, len(self._signs))[ranks] * confidence, np.nan)

    def _new(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        run = self._run
        last = RunFolder(f"{run.folder.rpartition('/')[0]}/{run.manifest.previous_run}", run.files)
        if not last.is_whole():
            raise InputError(f"--new compares with the run {last.id}, which is gone. Use --since instead.")
        names = [
            "collection",
            "id",
            *(name for name in ("post_key", "former_id") if has_own(score_columns(last), name)),
        ]
        while held := list(itertools.islice(batches, _HELD_BATCHES)):
            keys = [_names(batch, self._own) for batch in held]
            wanted, seen = pa.array(np.concatenate(keys, axis=None)), [np.zeros(0, np.int64)]
            for earlier in (_names(batch, names).ravel() for batch in last.batches("scores", names)):
                seen.append(earlier[as_mask(pc.is_in(pa.array(earlier), wanted))])
            old = np.concatenate(seen)
            yield from (batch.filter(~np.isin(own, old).any(axis=0)) for batch, own in zip(held, keys, strict=True))


def _names(posts: pa.RecordBatch, own: Sequence[str]) -> np.ndarray:
    """Hashes (2, n) of each post's name, and of the one that it may have had before."""
    name = pc.coalesce(posts["post_key"], posts["id"]) if "post_key" in own else posts["id"]
    former = pc.coalesce(posts["former_id"], name) if "former_id" in own else name
    return np.array([hash_texts(one, hash_texts(posts["collection"])) for one in (name, former)])
