"""The posts that tasks wrote directly, after the pass: those whose id repeats are taken out, and the rest moved."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tollspark.execution.parts import Parts
from tollspark.execution.relay import rewrite_parts
from tollspark.execution.scans import PART, ROW, Table, among, select
from tollspark.inputs.arrays import by_value
from tollspark.inputs.cleaning import POST
from tollspark.inputs.settings import POST_COLUMNS
from tollspark.stages.ingest.deduplicate import families_of
from tollspark.stages.ingest.direct_write import DirectWrite
from tollspark.stages.ingest.saved_pieces import taken_out_name


class DirectPosts:
    """What a `direct` write has left in its scratch folder."""

    def __init__(self, spark: SparkSession, direct: DirectWrite) -> None:
        self._spark, self._direct = spark, direct
        self.table = Table(spark, direct.parts.folder)

    def as_staged(self, like: DataFrame, families: list[int] | None) -> DataFrame:
        """Its posts, or those of some `families`, as staged rows with their `part`, and their row for `position`."""
        wanted = None if families is None else np.array(families, np.int64)

        def choose(posts: pa.RecordBatch) -> np.ndarray:
            return (
                np.ones(len(posts), bool)
                if wanted is None
                else among(families_of(posts), wanted) | among(families_of(posts, "post_key"), wanted)
            )

        rows = select(self.table, [*self._direct.schema.names, PART, ROW], choose)
        rows = rows.toDF(*self._direct.staged_names, "part", "position").drop("label_rank")
        file = F.split("part", "-")[1].cast("int")
        rows = rows.withColumns({"kind": F.lit(POST), "file": file, "created_at": F.unix_micros("created_at")})
        return like.limit(0).unionByName(rows, allowMissingColumns=True)

    def move_to(self, folder: str, settled: DataFrame | None, labels: Mapping[str, str]) -> None:
        """Put the parts in the posts table, with `labels` respelled, and without the rows that Spark has `settled`."""
        direct, names = self._direct, set(self.table.sizes)
        parts, table, scratch = direct.parts, replace(direct.parts, folder=folder), f"{direct.parts.folder}-relayed"
        if labels and direct.saved:  # The parts will no longer hold what was read.
            parts.files.delete(direct.saved.kept.folder)
        if labels or settled is not None:
            # A row for each part, so that one without repeated ids gets its labels too.
            rows = self._spark.createDataFrame([(name, None) for name in names if labels], "part string, position long")
            if settled is not None:
                rows = rows.union(settled.where(F.col("part").isNotNull()).select("part", "position"))
            changes = (
                rows.repartition(len(names), "part").groupBy("part").agg(F.collect_list("position").alias("change"))
            )
            pieces = [direct.saved.kept] if direct.saved and not labels else []
            rewrite_parts(changes, parts, [table, *pieces], functools.partial(_rewrite_posts, labels=labels), scratch)
            if direct.early and settled is not None:
                scores = direct.early.parts
                scored = changes.where(F.size("change") > 0).where(F.col("part").isin(list(scores.sizes())))
                rewrite_parts(scored, scores, [direct.early.repaired], _rewrite_scores, scratch)
            names -= {row.part for row in rows.select("part").distinct().collect()}
        for name in names:
            table.files.replace(f"{parts.folder}/{name}", f"{folder}/{name}")


def _without(parts: Parts, name: str, dropped: pa.Scalar) -> tuple[pa.Table, np.ndarray]:
    with parts.reader(name) as source:
        rows = source.read(use_threads=False)
    kept = np.ones(len(rows), bool)
    kept[dropped.values.to_numpy()] = False
    return rows, kept


def _rewrite_posts(parts: Parts, name: str, dropped: pa.Scalar, to: list[Parts], labels: Mapping[str, str]) -> None:
    (posts, kept), (table, *saved) = _without(parts, name, dropped), to
    for pieces in saved:
        pieces.write(taken_out_name(name, kept), [posts.filter(~kept)])
    spelled = by_value(posts["label"].combine_chunks(), lambda old: labels.get(old, old), pa.string())
    if kept.any():
        table.write(name, [posts.set_column(POST_COLUMNS.index("label"), "label", spelled).filter(kept)])


def _rewrite_scores(parts: Parts, name: str, dropped: pa.Scalar, to: list[Parts]) -> None:
    scores, kept = _without(parts, name, dropped)
    if kept.any():
        to[0].write(name, [scores.filter(kept)])
