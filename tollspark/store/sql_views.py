"""SQL that shows an output folder's history as tables with one current row per post.

The SQL reads the index and `LATEST` when it runs, so it never shows a run that is unfinished, held back or withdrawn.

The views, the history and pruning share one rule for which rows are current.
A later run's row replaces an earlier one that has the same name, which is its `post_key` or else its `id`. So it does
if its `former_id` is that name. It also does where both have the same id in their files and the same text, unless both
have a `post_key`, which knows better. The SQL runs in Spark and in DuckDB alike.
"""

import functools
import glob
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.core.scale import Scale
from tollspark.core.schemas import HISTORY_TABLES, SCORES, sql_type, table_schema
from tollspark.fs.files import is_local, literal_uri
from tollspark.store.output import Output
from tollspark.store.run import RunFolder

NAMING_COLUMNS = ("id", "source_id", "former_id", "post_key", "is_repost", "created_at", "text_key")
NAME, OWN_ID = "_tollspark_name", "_tollspark_own_id"
_NEWEST = (
    "_tollspark_by_name",
    "_tollspark_by_text",
    "_tollspark_without_key",
    "_tollspark_by_former_id",
    "_tollspark_by_time",
)
HELPER_COLUMNS = (NAME, OWN_ID, *_NEWEST)

VIEWS_VERSION = 3

_HEADER = f"-- tollspark views, format version {VIEWS_VERSION}. Each run rewrites this file.\n"
_SCORES = {field.name: sql_type(field.type) for field in table_schema(SCORES) if field.name != "label"}


def named_sql(scores: str) -> str:
    """The rows of a table of scores, with their NAME and OWN_ID.

    The first two releases gave row numbers no key, and stored no `is_repost`. In their runs, an id of one digit shows
    that the short ids are row numbers. Any later row with the same text and time replaces such a row.
    """
    return f"""SELECT s.*,
    coalesce(s.post_key, CASE WHEN z.run_id IS NULL THEN s.id ELSE concat(s.id, '~', s.text_key) END) AS {NAME},
    CASE WHEN instr(s.id, s.source_id) = 1 THEN s.source_id ELSE s.id END AS {OWN_ID}
  FROM {scores} s LEFT JOIN (
    SELECT DISTINCT run_id, collection FROM {scores} WHERE is_repost IS NULL AND source_id BETWEEN '0' AND '9'
      AND length(source_id) = 1
  ) z ON s.run_id = z.run_id AND s.collection = z.collection AND length(s.source_id) <= 7"""


def current_sql(named: str, columns: str) -> str:
    """These columns of the current rows among those that `named_sql` gave."""
    by_name, by_text, without_key, by_former_id, by_time = _NEWEST
    same_text = f"OVER (PARTITION BY h.collection, h.{OWN_ID}, h.text_key)"
    return f"""SELECT {columns} FROM (
    SELECT h.*, max(h.run_id) OVER (PARTITION BY h.collection, h.{NAME}) AS {by_name}, n.run_id AS {by_former_id},
      max(h.run_id) {same_text} AS {by_text},
      max(h.run_id) OVER (PARTITION BY h.collection, h.text_key, h.created_at) AS {by_time},
      max(CASE WHEN h.post_key IS NULL THEN h.run_id END) {same_text} AS {without_key}
    FROM {named} h LEFT JOIN (
      SELECT collection, former_id, max(run_id) AS run_id FROM {named} WHERE former_id IS NOT NULL
      GROUP BY collection, former_id
    ) n ON h.collection = n.collection AND h.{NAME} = n.former_id
  ) posts
  WHERE run_id = {by_name} AND run_id >= coalesce({by_former_id}, run_id)
    AND (run_id = {by_time} OR {NAME} = coalesce(post_key, id))
    AND run_id >= coalesce(CASE WHEN post_key IS NULL THEN {by_text} ELSE {without_key} END, run_id)"""


def spark_views(output: Output, scale: Scale, kept: Mapping[str, str]) -> str:
    """`kept` gives the SQL type of each kept input column."""
    quoted = functools.partial(_spark_path, output)
    kept = {name: kind for name, kind in kept.items() if name.lower() not in ("as_of", "stale")}
    own = {name: kind for name, kind in _SCORES.items() if name not in map(str.lower, kept)}
    types = {"`" + name.replace("`", "``") + "`": kind for name, kind in (own | kept).items()}
    # `label` is looked up from its rank, since its type differs between runs on different scales.
    return f"""{_HEADER}CREATE OR REPLACE TEMPORARY VIEW tollspark_latest USING text OPTIONS (path {quoted("LATEST")});
CREATE OR REPLACE TEMPORARY VIEW tollspark_index
  USING parquet OPTIONS (path {quoted("index")}, ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_files ({", ".join(f"{name} {kind}" for name, kind in types.items())})
  USING parquet OPTIONS (path {quoted("runs/*/scores")}, ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_runs AS
  SELECT * FROM tollspark_index WHERE run_id <= (SELECT max(trim(value)) FROM tollspark_latest);
CREATE OR REPLACE TEMPORARY VIEW tollspark_history AS
  SELECT s.*, try_cast(r.scale[s.label_rank] AS {sql_type(scale.arrow_type)}) AS label, r.as_of,
         array_contains(r.stale, s.collection) AS stale
  FROM tollspark_files s JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE TEMPORARY VIEW tollspark_named AS
  {named_sql("tollspark_history")};
CREATE OR REPLACE TEMPORARY VIEW tollspark_current AS
  {current_sql("tollspark_named", ", ".join([*types, "label", "as_of", "stale"]))};
CREATE OR REPLACE TEMPORARY VIEW tollspark_mentions AS
  {_mentions_sql("explode", scale, 0)};
"""


def duckdb_views(output: Output, scale: Scale) -> str:
    """The SQL script that creates the history views in DuckDB."""
    quoted = functools.partial(_duckdb_path, output)
    return f"""{_HEADER}CREATE OR REPLACE VIEW tollspark_runs AS
  SELECT * FROM read_parquet({quoted("index/*.parquet")}, hive_partitioning = false)
  WHERE run_id <= (SELECT trim(content, ' ' || chr(10) || chr(13)) FROM read_text({quoted("LATEST")}));
CREATE OR REPLACE VIEW tollspark_history AS
  SELECT s.* REPLACE (try_cast(r.scale[s.label_rank + 1] AS {sql_type(scale.arrow_type)}) AS label),
         r.as_of, list_contains(r.stale, s.collection) AS stale
  FROM (
    SELECT * FROM read_parquet({quoted("runs/*/scores/*.parquet")}, union_by_name = true, hive_partitioning = false)
    UNION ALL BY NAME SELECT NULL::VARCHAR AS former_id, NULL::VARCHAR AS post_key, NULL::BOOLEAN AS is_repost,
      NULL::STRUCT(theme VARCHAR, label_rank INT, confidence FLOAT)[] AS theme_labels
    WHERE false
  ) s
  JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE VIEW tollspark_named AS
  {named_sql("tollspark_history")};
CREATE OR REPLACE VIEW tollspark_current AS
  {current_sql("tollspark_named", f"* EXCLUDE ({', '.join(HELPER_COLUMNS)})")};
CREATE OR REPLACE VIEW tollspark_mentions AS
  {_mentions_sql("unnest", scale, 1)};
"""


def _mentions_sql(explode: str, scale: Scale, first_index: int) -> str:
    return f"""SELECT s.run_id, s.collection, s.id, s.m.theme AS theme,
    try_cast(r.scale[s.m.label_rank + {first_index}] AS {sql_type(scale.arrow_type)}) AS label,
    s.m.label_rank AS label_rank, s.m.confidence AS confidence, s.status, s.created_at
  FROM (SELECT run_id, collection, id, status, created_at, {explode}(theme_labels) AS m FROM tollspark_current) s
  JOIN tollspark_runs r ON s.run_id = r.run_id"""


def history_views(output: Output, run: RunFolder) -> tuple[str, str]:
    """Spark's and DuckDB's views of the tables that span all runs. A `run` from before those tables gives none."""
    spark, duckdb = "", ""
    for name, table in HISTORY_TABLES.items():
        for part in run.parts(table)[:1]:
            with run.files.open(part) as stream:
                schema = pq.read_schema(stream)
            stored = ", ".join(f"`{field.name}` {sql_type(field.type)}" for field in schema if field.name != "label")
            path = _spark_path(output, f"runs/*/{table}")
            spark += f"CREATE OR REPLACE TEMPORARY VIEW tollspark_{name}_files ({stored})\n"
            spark += f"  USING parquet OPTIONS (path {path}, ignoreMissingFiles 'true');\n"
            spark += f"CREATE OR REPLACE TEMPORARY VIEW {_newest(name, schema, f'tollspark_{name}_files', 0)}"
            path = _duckdb_path(output, f"runs/*/{table}/*.parquet")
            files = f"read_parquet({path}, union_by_name = true, hive_partitioning = false)"
            duckdb += f"CREATE OR REPLACE VIEW {_newest(name, schema, files, 1)}"
    return spark, duckdb


def _newest(name: str, schema: pa.Schema, files: str, first_index: int) -> str:
    """Each run holds its targets' whole history, so the view takes each target from the newest run that has it."""
    columns = [
        f"try_cast(r.scale[s.label_rank + {first_index}] AS {sql_type(field.type)}) AS label"
        if field.name == "label"
        else f"s.{field.name}"
        for field in schema
    ]
    return f"""tollspark_{name} AS
  SELECT {", ".join(columns)}
  FROM {files} s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
"""


def _spark_path(output: Output, suffix: str) -> str:
    path = f"{literal_uri(output.files, output.folder)}/{suffix}"
    return "'" + path.replace("\\", "\\\\").replace("'", "\\'").replace(";", "\\u003B").replace("$", "\\u0024") + "'"


def _duckdb_path(output: Output, suffix: str) -> str:
    folder = glob.escape(output.folder) if is_local(output.folder) else output.folder.replace("s3a://", "s3://", 1)
    return "'" + f"{folder}/{suffix}".replace("'", "''") + "'"


def kept_types(run: RunFolder) -> dict[str, str]:
    """The SQL type of each input column that a finished run kept."""
    with run.files.open(run.parts("scores")[0]) as stream:
        schema = pq.read_schema(stream)
    names = run.manifest.config["input"]["keep_columns"]
    return {name: sql_type(schema.field(name).type) for name in names if name in schema.names}


def write_views(output: Output, run: RunFolder, kept: Mapping[str, str]) -> None:
    """Write `views/spark.sql` and `views/duckdb.sql` for this run's scale and tables, and these kept columns."""
    spark, duckdb = history_views(output, run)
    output.files.write(output.path("views/spark.sql"), (spark_views(output, run.scale, kept) + spark).encode())
    output.files.write(output.path("views/duckdb.sql"), (duckdb_views(output, run.scale) + duckdb).encode())
