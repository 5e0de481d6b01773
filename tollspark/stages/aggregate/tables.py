"""Writing a run's small tables and its rejects."""

from collections.abc import Mapping

from pyspark.sql import functions as F

from tollspark.analysis.scored_target import table_rows
from tollspark.analysis.tables import schemas, small_table
from tollspark.analysis.tables.summary import with_failures
from tollspark.core.schemas import REJECTS, SMALL_TABLES, Row, table_schema
from tollspark.execution.tables import write_table
from tollspark.stages.aggregate.results import Results
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.store.lookup import PostId
from tollspark.store.run import RunFolder


def write_tables(job: Job, results: Results, inputs: Mapping[str, Posts]) -> dict[str, list[Row]]:
    """Write the small tables, and the rejects of the `inputs` by role. Return the small tables' rows."""
    names = [name for name in SMALL_TABLES if job.config.output.report or not small_table(name).for_report]
    tables = table_rows(results.targets, names)
    tables["summary"] = with_failures(tables["summary"], job.failed)
    _write(job.run, results, tables)
    _write_rejects(job.run, inputs)
    return tables


def quotes_in(tables: Mapping[str, list[Row]]) -> dict[PostId, str]:
    """The texts of the posts that these rows name, which saves the report a search."""
    rows = (row for own in tables.values() for row in own)
    return {(row["collection"], post): text for row in rows for post, text in row.get("quotes", {}).items() if text}


def _write(run: RunFolder, results: Results, tables: Mapping[str, list[Row]]) -> None:
    known = schemas(results.scale.arrow_type)
    for name, rows in tables.items():
        run.write_table(name, sorted(rows, key=lambda row: row["collection"]), known[name])


def _write_rejects(run: RunFolder, inputs: Mapping[str, Posts]) -> None:
    schema = table_schema(REJECTS)
    with_rejects = {role: posts for role, posts in inputs.items() if posts.ingested.counts.rejected}
    for role, posts in with_rejects.items():
        rejects = posts.rejects.withColumns({"run_id": F.lit(run.id), "role": F.lit(role)})
        write_table(rejects.select(schema.names), run.path("rejects"), append=True)
    if not with_rejects:
        run.write_table("rejects", [], schema)
