"""A part of `scores/` for each part of the posts. It is named by all that it depends on, and so is kept, copied from
the last run, or computed."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tollspark.analysis.mentions import mentions_beside, mentions_of
from tollspark.analysis.sums import SAMPLED_COLUMNS, SUMMED_COLUMNS, Sampling
from tollspark.core.schemas import ORIGIN_COLUMNS, SCORES, table_schema
from tollspark.fs.base import FileSystem
from tollspark.inputs.cleaning import Rules
from tollspark.model.batch import Batch
from tollspark.spark.annotators import Annotator, Sentiment, groups_of
from tollspark.spark.parts import Encoding, Part, with_first_column
from tollspark.store.cache import fingerprint
from tollspark.store.models import Models

WORK = "_work"
"""A folder in `scores/`, for what the job needs only while it runs."""
# A large collection repays the time and memory of merging its model into one matrix.
_LARGE_COLLECTION, _MAX_LARGE = 200_000, 12
_ENCODING = Encoding(
    few_values=[
        "run_id",
        "collection",
        "label",
        "label_rank",
        "status",
        "scored_by",
        "model_id",
        "lang",
        "theme",
        "input_label",
        "theme_labels.list.element.theme",
    ],
    filtered_on=["run_id", "collection", "created_at"],
)
_KEY, _GROUP_ROWS = ["collection", "id"], 65_536


@dataclass(frozen=True, eq=False)
class PostsPart:
    """A cached part of the posts, which holds no other `collections` than these."""

    stored: Part
    collections: Sequence[str]
    earlier: Part | None = None
    """Scores that were written under the name that its own would have."""
    parsed: Sequence[tuple[pa.Table, Batch]] = field(default=(), repr=False)
    """Its rows and their tokens, in the task that has just made them."""


@dataclass(frozen=True)
class Scorer:
    """Writes the parts of a run's `scores/`, which lies in `folder`. It is sent to the executors."""

    run_id: str
    files: FileSystem
    folder: str
    sentiment: Sentiment
    """Posts of a collection for which it has no model are passed over."""
    others: Sequence[Annotator]
    read_model: Callable[[str], bytes]
    sizes: Mapping[str, int]
    """About how many posts each collection has."""
    rules: Rules
    with_text: bool
    sampling: Sampling

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The columns of `scores/`. The kept ones follow ours, and replace any of their name."""
        kept, ours = self.rules.kept_types, table_schema(SCORES, self.sentiment.scale.arrow_type)
        left_out = [*map(str.lower, kept), *["text", *ORIGIN_COLUMNS] * (not self.with_text)]
        return pa.schema([*(one for one in ours if one.name not in left_out), *kept.items()])

    @property
    def relayed(self) -> dict[str, str]:
        """The folders that it writes in, as a `Relay` takes them."""
        folders = self.folder, mentions_beside(f"{self.folder}/").rstrip("/")
        return dict.fromkeys(folders, f"{self.folder}/{WORK}/relayed")

    def part_for(self, posts: PostsPart) -> Part:
        """Where the scores of these posts belong."""
        keys = {name: [one.key(name) for one in (self.sentiment, *self.others)] for name in posts.collections}
        name = fingerprint(posts.stored.name, keys, self.sentiment.scale.values, self.schema.names)
        return Part(self.files, f"{self.folder}/part-{name}.parquet")

    def write(self, posts: PostsPart) -> pa.Table:
        """Annotate the posts, write their part, and give its rows as a summary reads them."""
        scores, texts = [self.schema.empty_table()], [pa.chunked_array([], pa.string())]
        for rows, batch in self._batches(posts):
            columns = dict(zip(rows.column_names, rows.columns, strict=True)) | {"input_label": rows["label"]}
            columns |= self._annotations(rows, batch)
            columns |= {name: columns[own] for name, own in self.rules.kept_columns.items()}
            scores.append(pa.table([columns[one.name].cast(one.type) for one in self.schema], schema=self.schema))
            texts.append(rows["text"])
        self.part_for(posts).write(scores, self.schema, _ENCODING)
        return self.summarised(pa.concat_tables(scores), [chunk for own in texts for chunk in own.chunks])

    def reuse(self, posts: PostsPart) -> pa.Table | None:
        """The same, from the `earlier` scores. None if there are none, or if they lack some of the posts."""
        with suppress(pa.ArrowException, FileNotFoundError):  # The last run is damaged.
            return self._copy(posts, posts.earlier) if posts.earlier else None
        return None

    def summarised(self, scores: pa.Table, texts: Sequence[pa.Array] | None = None) -> pa.Table:
        """Our columns that sums and samples need. Examples quote `texts` even where the run stores none."""
        own = {name: scores[name] for name in self.summary_columns}
        if texts is not None:
            own["text"] = pa.chunked_array(texts, pa.string())
        names = (*SAMPLED_COLUMNS, *SUMMED_COLUMNS)
        return pa.table({name: own[name] if name in own else pa.nulls(len(scores), SCORES[name]) for name in names})

    def write_mentions(self, part: Part, rows: Iterable[pa.RecordBatch]) -> None:
        """Write the part of `mentions/` for these rows of a part of the scores, if they have any."""
        held = (batch for batch in rows if batch["theme_labels"].null_count < len(batch))
        if tables := list(filter(len, (mentions_of(batch, self.run_id, self.sentiment.scale) for batch in held))):
            Part(self.files, mentions_beside(part.path)).write([pa.concat_tables(tables)], tables[0].schema, _ENCODING)

    @property
    def summary_columns(self) -> list[str]:
        """Those of them that `scores/` has."""
        ours = self.schema.names[: len(self.schema) - len(self.rules.kept_types)]
        return [name for name in ours if name in (*SAMPLED_COLUMNS, *SUMMED_COLUMNS)]

    def _copy(self, posts: PostsPart, earlier: Part) -> pa.Table | None:
        content, part = earlier.files.read(earlier.path), self.part_for(posts)
        columns = [*_KEY, *["text"] * (not self.with_text)]
        own = pa.Table.from_batches(self._scored(posts, columns), pa.schema(dict.fromkeys(columns, pa.string())))
        file = pq.ParquetFile(pa.BufferReader(content))
        scores = file.read(self.summary_columns, use_threads=False)
        is_same = len(own) and all(own[name].equals(scores[name]) for name in _KEY)
        if not (is_same and (earlier.path == part.path or self._relabel(content, part))):
            # Posts whose id repeats have left the part since it was scored, or have come back.
            if (places := pc.index_in(_joined(own), _joined(scores))).null_count:
                return None
            scores = file.read(use_threads=False).take(places).cast(self.schema)
            scores = scores.set_column(0, "run_id", pa.repeat(self.run_id, len(scores)))
            part.write(map(pa.table, scores.to_batches(_GROUP_ROWS)), self.schema, _ENCODING)
        return self.summarised(scores, None if self.with_text else own["text"].chunks)

    def _relabel(self, content: bytes, part: Part) -> bool:
        """Write another run's part with this run's id. False if that takes decoding it."""
        first = next(pq.ParquetFile(pa.BufferReader(content)).iter_batches(1, columns=["run_id"]))
        if same := with_first_column(content, first[0][0].as_py(), self.run_id):
            part.files.unflushed().write(part.path, same)
        return same is not None

    def _scored(self, posts: PostsPart, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        batches = posts.stored.batches(columns)
        if self._has_models_for(posts):
            return batches
        known = pa.array(list(self.sentiment.model_ids), pa.string())
        return filter(len, (batch.filter(pc.is_in(batch["collection"], known)) for batch in batches))

    def _has_models_for(self, posts: PostsPart) -> bool:
        return all(map(self.sentiment.key, posts.collections))

    def _batches(self, posts: PostsPart) -> Iterator[tuple[pa.Table, Batch]]:
        if posts.parsed and self._has_models_for(posts):
            yield from posts.parsed
            return
        columns = [name for name in self.rules.schema.names if name in (*SCORES, "collection")]
        for rows in map(pa.table, self._scored(posts, [*columns, *self.rules.kept_columns.values()])):
            yield rows, batch_of(rows, self.rules)

    def _annotations(self, rows: pa.Table, batch: Batch) -> dict[str, pa.Array]:
        groups, detected = groups_of(rows["collection"]), pa.array(batch.languages.codes).take(batch.languages.detected)
        columns = {"run_id": pa.repeat(self.run_id, len(rows)), "lang": pc.coalesce(rows["lang"], detected)}
        for annotator in (self.sentiment, *self.others):
            columns |= annotator.annotate(batch, groups, self._models, columns)
        return columns

    @functools.cached_property
    def _models(self) -> Models:
        large = [one for name, one in self.sentiment.model_ids.items() if self.sizes[name] >= _LARGE_COLLECTION]
        return Models(self.read_model, merged=large[:_MAX_LARGE])


def batch_of(rows: pa.Table, rules: Rules) -> Batch:
    """Some cached posts, tokenised."""
    subjects = rules.settings.named_subjects.of_rows(rows) if rules.has_subjects else None
    return Batch(rows["text"], rows["lang"].combine_chunks(), subjects)


def _joined(ids: pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(*ids.select(_KEY).columns, "\x1f").combine_chunks()
