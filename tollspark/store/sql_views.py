"""SQL that shows an output folder's history as tables with one current row per post.

The SQL reads the index and `LATEST` when it runs, so it never shows a run that is unfinished, held back or withdrawn.
"""

import glob
from collections.abc import Mapping

import pyarrow.parquet as pq

from tollspark.core.scale import Scale
from tollspark.core.schemas import SCORES, sql_type, table_schema
from tollspark.fs.files import is_local, literal_uri
from tollspark.store.output import Output
from tollspark.store.run import RunFolder

VIEWS_VERSION = 1

_HEADER = f"-- tollspark views, format version {VIEWS_VERSION}. Each run rewrites this file.\n"
_SCORES = {field.name: sql_type(field.type) for field in table_schema(SCORES) if field.name != "label"}
# A post whose id has changed counts under the new one.
_NOT_RENAMED = """NOT EXISTS (
    SELECT 1 FROM tollspark_history n WHERE n.collection = h.collection AND n.former_id = h.id AND n.run_id > h.run_id
  )"""


def spark_views(output: Output, scale: Scale, kept: Mapping[str, str]) -> str:
    """`kept` gives the SQL type of each kept input column."""

    def quoted(suffix: str) -> str:
        path = f"{literal_uri(output.files, output.folder)}/{suffix}"
        return (
            "'" + path.replace("\\", "\\\\").replace("'", "\\'").replace(";", "\\u003B").replace("$", "\\u0024") + "'"
        )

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
CREATE OR REPLACE TEMPORARY VIEW tollspark_current AS
  SELECT {", ".join(types)}, label, as_of, stale FROM (
    SELECT *, row_number() OVER (PARTITION BY collection, id ORDER BY run_id DESC) AS _age FROM tollspark_history
  ) h WHERE _age = 1 AND {_NOT_RENAMED};
"""


def duckdb_views(output: Output, scale: Scale) -> str:
    """The SQL script that creates the history views in DuckDB."""

    def quoted(suffix: str) -> str:
        folder = glob.escape(output.folder) if is_local(output.folder) else output.folder.replace("s3a://", "s3://", 1)
        return "'" + f"{folder}/{suffix}".replace("'", "''") + "'"

    return f"""{_HEADER}CREATE OR REPLACE VIEW tollspark_runs AS
  SELECT * FROM read_parquet({quoted("index/*.parquet")}, hive_partitioning = false)
  WHERE run_id <= (SELECT trim(content, ' ' || chr(10) || chr(13)) FROM read_text({quoted("LATEST")}));
CREATE OR REPLACE VIEW tollspark_history AS
  SELECT s.* REPLACE (try_cast(r.scale[s.label_rank + 1] AS {sql_type(scale.arrow_type)}) AS label),
         r.as_of, list_contains(r.stale, s.collection) AS stale
  FROM (
    SELECT * FROM read_parquet({quoted("runs/*/scores/*.parquet")}, union_by_name = true, hive_partitioning = false)
    UNION ALL BY NAME SELECT NULL::VARCHAR AS former_id WHERE false
  ) s
  JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE VIEW tollspark_current AS
  SELECT * FROM tollspark_history h WHERE {_NOT_RENAMED}
  QUALIFY row_number() OVER (PARTITION BY collection, id ORDER BY run_id DESC) = 1;
"""


def kept_types(run: RunFolder) -> dict[str, str]:
    """The SQL type of each input column that a finished run kept."""
    with run.files.open(run.parts("scores")[0]) as stream:
        schema = pq.read_schema(stream)
    names = run.manifest.config["input"]["keep_columns"]
    return {name: sql_type(schema.field(name).type) for name in names if name in schema.names}


def write_views(output: Output, scale: Scale, kept: Mapping[str, str]) -> None:
    """Write `views/spark.sql` and `views/duckdb.sql` for this scale and these kept columns."""
    output.files.write(output.path("views/spark.sql"), spark_views(output, scale, kept).encode())
    output.files.write(output.path("views/duckdb.sql"), duckdb_views(output, scale).encode())
