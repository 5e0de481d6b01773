"""A published run's tables, under fixed names in Spark's catalog.

They are views of the run's files and no copies, so each changes in one step, and `purge` reaches them.
"""

from tollspark.core.errors import InputError
from tollspark.core.schemas import LARGE_TABLES, SMALL_TABLES
from tollspark.execution.columns import in_backticks
from tollspark.session import callers_session
from tollspark.store.run import RunFolder


def require_database(database: str, run: RunFolder) -> None:
    """Refuse, before any work, a database that the catalog lacks, or whose views could not read the run."""
    if not run.files.open_to_spark:
        raise InputError(f"Spark has no connector for {run.folder}, so views cannot read it. Unset output.database.")
    if not callers_session().catalog.databaseExists(database):
        raise InputError(f"output.database names {database}, which Spark's catalog lacks. Create it, or mend the name.")


def register_tables(run: RunFolder, database: str) -> None:
    """Point `tollspark_scores`, `tollspark_shares` and the other views of a database at this run."""
    for table in (*LARGE_TABLES, *SMALL_TABLES):
        if "/" not in table and run.parts(table):
            files = f"parquet.{in_backticks(run.uri(table))}"
            callers_session().sql(f"CREATE OR REPLACE VIEW {database}.tollspark_{table} AS SELECT * FROM {files}")
