"""Writing a run's small tables and its rejects."""

from collections.abc import Mapping

from pyspark.sql import functions as F

from tollspark.analysis.scored_target import table_rows
from tollspark.analysis.tables import schemas, small_table
from tollspark.analysis.tables.summary import with_failures
from tollspark.core.schemas import REJECTS, SMALL_TABLES, Row, table_schema
from tollspark.stages.aggregate.results import Results
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.store.lookup import PostId
from tollspark.store.run import RunFolder


def write_tables(job: Job, results: Results, inputs: Mapping[str, Posts]) -> list[Row]:
    """Write the tables that every run has, with the rejects of the `inputs` by role. Return the summary's rows."""
    tables = table_rows(results.targets, [name for name in SMALL_TABLES if not small_table(name).for_report])
    tables["summary"] = with_failures(tables["summary"], job.failed)
    _write(job.run, results, tables)
    _write_rejects(job.run, inputs)
    return tables["summary"]


def write_report_tables(job: Job, results: Results) -> dict[PostId, str]:
    """Write the tables that only the report needs, if it is on. Return the texts to quote, which saves it a search."""
    if not job.config.output.report:
        return {}
    tables = table_rows(results.targets, [name for name in SMALL_TABLES if small_table(name).for_report])
    _write(job.run, results, tables)
    quoted = (row for rows in tables.values() for row in rows if row.get("text") is not None)
    return {(row["collection"], row["id"]): row["text"] for row in quoted}


def _write(run: RunFolder, results: Results, tables: Mapping[str, list[Row]]) -> None:
    known = schemas(results.scale.arrow_type)
    for name, rows in tables.items():
        run.write_table(name, sorted(rows, key=lambda row: row["collection"]), known[name])


def _write_rejects(run: RunFolder, inputs: Mapping[str, Posts]) -> None:
    schema = table_schema(REJECTS)
    with_rejects = {role: posts for role, posts in inputs.items() if posts.ingested.counts.rejected}
    for role, posts in with_rejects.items():
        rejects = posts.rejects.withColumns({"run_id": F.lit(run.id), "role": F.lit(role)})
        rejects.select(schema.names).write.mode("append").parquet(run.files.uri(run.path("rejects")))
    if not with_rejects:
        run.write_table("rejects", [], schema)
