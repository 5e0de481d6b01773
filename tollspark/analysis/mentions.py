"""The table `mentions/`, whose rows are the `theme_labels` of `scores/`."""

import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.scale import Scale
from tollspark.core.schemas import MENTIONS, table_schema
from tollspark.store.run import RunFolder, opened_part, parquet_bytes

SOURCE_COLUMNS = ["collection", "id", "status", "created_at", "theme_labels"]


def mentions_beside(scores_part: str) -> str:
    """The path of the part of `mentions/` that belongs to this one of `scores/`."""
    run, _, name = scores_part.rpartition("/scores/")
    return f"{run}/mentions/{name}"


def by_mention(posts: pa.RecordBatch) -> pa.RecordBatch:
    """A row for each mention in these scores, with its theme as `mention` and its own `label_rank` and `confidence`."""
    labels = posts["theme_labels"].flatten()
    own = {"mention": labels.field("theme")} | {name: labels.field(name) for name in ("label_rank", "confidence")}
    others = [name for name in posts.schema.names if name not in (*own, "theme_labels")]
    rows = posts.select(others).take(pc.list_parent_indices(posts["theme_labels"]))
    return pa.record_batch(dict(zip(others, rows.columns, strict=True)) | own)


def mentions_of(posts: pa.RecordBatch, run_id: str, scale: Scale) -> pa.Table:
    """The rows of `mentions/` for scores that have the SOURCE_COLUMNS."""
    rows, schema = by_mention(posts.select(SOURCE_COLUMNS)), table_schema(MENTIONS, scale.arrow_type)
    columns = dict(zip(rows.schema.names, rows.columns, strict=True)) | {
        "run_id": pa.repeat(run_id, len(rows)),
        "theme": rows["mention"],
        "label": pa.array(scale.values).take(rows["label_rank"]),
    }
    return pa.table({name: columns[name] for name in schema.names}).cast(schema)


def rewrite_mentions(run: RunFolder, scores_part: str) -> None:
    """Make a part of `mentions/` agree with its scores again, once those have lost rows."""
    if run.files.info(path := mentions_beside(scores_part)):
        with opened_part(run, scores_part) as file:
            tables = [mentions_of(batch, run.id, run.scale) for batch in file.iter_batches(columns=SOURCE_COLUMNS)]
        nothing = table_schema(MENTIONS, run.scale.arrow_type).empty_table()
        run.files.write(path, parquet_bytes(pa.concat_tables([nothing, *tables])))
