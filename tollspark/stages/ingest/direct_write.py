"""Large local target files go round the JVM, which would take longer to write their posts than Python to clean them.

Executors write parts of the final table for each piece of input. Spark reads the parts only to look for repeated ids,
and a part is written again only if it holds some.
"""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from tollspark.fs.files import literal_uri, walk
from tollspark.fs.local import LocalFiles, parquet_writer
from tollspark.inputs.arrays import by_value
from tollspark.inputs.cleaning import POST, Rules
from tollspark.inputs.reading import Piece
from tollspark.inputs.settings import POST_COLUMNS

# Smaller pieces would make a table of many tiny files.
MIN_BYTES = 2 << 20
# One task scores a part, so a file that cannot be read in pieces must still become many.
_PART_TEXT_BYTES = 48 << 20
_FEW_VALUES = ["collection", "label", "lang"]


@dataclass(frozen=True)
class Bypass:
    folder: str
    rules: Rules
    min_bytes: int = field(default_factory=lambda: MIN_BYTES)

    @functools.cached_property
    def _schema(self) -> pa.Schema:
        staged = {column.name: column.type for column in self.rules.schema}
        types = staged | {"label_rank": pa.int32(), "created_at": pa.timestamp("us", "UTC")}
        return pa.schema([(name, types[name]) for name in POST_COLUMNS] + list(self.rules.kept_types.items()))

    @property
    def _staged_names(self) -> list[str]:
        return [*POST_COLUMNS, *(f"kept_{place}" for place in range(len(self.rules.kept_types)))]

    def divert(self, piece: Piece, staged: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Write the posts that need no derived id and are no edits, and pass on all other rows."""
        if piece.weight < self.min_bytes:
            yield from staged
            return
        with ExitStack() as stack:
            number, room = 0, 0
            for rows in staged:
                edited = pc.or_(rows["version"].is_valid(), rows["first_id"].is_valid())
                plain = pc.and_not(pc.and_(pc.equal(rows["kind"], POST), rows["id"].is_valid()), edited)
                if plain.false_count:
                    yield rows.filter(pc.invert(plain))
                    rows = rows.filter(plain)
                if len(rows) and room <= 0:
                    stack.close()
                    path = f"{self.folder}/part-{piece.file}-{piece.start}-{number}.parquet"
                    writer = stack.enter_context(parquet_writer(path, self._schema, _FEW_VALUES, _FEW_VALUES))
                    number, room = number + 1, _PART_TEXT_BYTES
                if len(rows):
                    rows = rows.append_column("label_rank", pa.nulls(len(rows), pa.int32()))
                    writer.write_batch(pa.record_batch(rows.select(self._staged_names).columns, schema=self._schema))
                    room -= rows["text"].nbytes

    def added_to(self, staged: DataFrame) -> DataFrame:
        """The diverted posts as staged rows again, with their `part`, and their row in it for `position`."""
        if not self._parts():
            return staged
        reader = staged.sparkSession.read.schema(from_arrow_schema(self._schema))
        parts = reader.parquet(literal_uri(LocalFiles(), self.folder))
        parts = parts.select("*", "_metadata.file_name", "_metadata.row_index")
        parts = parts.toDF(*self._staged_names, "part", "position").drop("label_rank")
        file = F.split("part", "-")[1].cast("int")
        parts = parts.withColumns({"kind": F.lit(POST), "file": file, "created_at": F.unix_micros("created_at")})
        return staged.unionByName(parts, allowMissingColumns=True)

    def move_to(self, spark: SparkSession, folder: str, settled: DataFrame | None, labels: Mapping[str, str]) -> None:
        """Put the parts in the posts table, with `labels` respelled, and without the rows that Spark has `settled`."""
        if not (parts := self._parts()):
            return
        # A row for each part, so that one without repeated ids gets its labels too.
        changes = spark.createDataFrame([(part, None) for part in parts if labels], "part string, position long")
        if settled is not None:
            changes = changes.union(settled.where(F.col("part").isNotNull()).select("part", "position"))
        rewritten = []
        if labels or settled is not None:
            by_part = changes.repartition(len(parts), "part").groupBy("part").agg(F.collect_list("position"))
            rewritten = by_part.rdd.map(lambda row: self._rewrite(row[0], row[1], labels, folder)).collect()
        for part in set(parts) - set(rewritten):
            os.replace(f"{self.folder}/{part}", f"{folder}/{part}")

    def _rewrite(self, part: str, dropped: Sequence[int], labels: Mapping[str, str], folder: str) -> str:
        with (
            pq.ParquetFile(f"{self.folder}/{part}") as source,
            parquet_writer(f"{folder}/{part}", self._schema, _FEW_VALUES, _FEW_VALUES) as writer,
        ):
            kept = np.ones(source.metadata.num_rows, bool)
            kept[dropped] = False
            for group in range(source.num_row_groups):
                posts = source.read_row_group(group, use_threads=False)
                own, kept = np.split(kept, [len(posts)])
                spelled = by_value(posts["label"].combine_chunks(), lambda old: labels.get(old, old), pa.string())
                writer.write_table(posts.set_column(POST_COLUMNS.index("label"), "label", spelled).filter(own))
        return part

    def _parts(self) -> list[str]:
        return [file.name for file in walk(LocalFiles(), self.folder)]
