"""Runs written straight to the store, so that many nights cost no Spark."""

from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta

import duckdb

from tollspark.config import Config
from tollspark.core.scale import Scale
from tollspark.core.schemas import SCORES, table_schema
from tollspark.store.run import Alerts, Manifest, ModelEntry
from tollspark.store.sql_views import write_views


def day(number):
    return date(2026, 1, 1) + timedelta(days=number)


def write_run(run, posts, as_of=None, scale=(-1, 0, 1), held_back=False, stale=(), **facts):
    """`posts` maps (collection, id) to a label rank."""
    entry = ModelEntry(model_id="m", pooled_id="p", since=run.id)
    manifest = Manifest(
        feature_version=1,
        tollspark_version="0",
        spark_version="0",
        run_id=run.id,
        command="run",
        started_at=datetime.now(UTC),
        as_of=as_of,
        scale=list(scale),
        config=Config(output={"report": False}).model_dump(mode="json"),
        inputs={},
        counts={},
        models={collection: entry for collection, _ in posts},
        fallback=entry,
        alerts=Alerts(
            n_posts=len(posts),
            gates_failed=["gates.max_share_change: too much."] * held_back,
            failed_targets=dict.fromkeys(stale, "broken"),
        ),
        **facts,
    )
    rows = [
        {"collection": key[0], "id": key[1], "label_rank": rank, "label": scale[rank]} for key, rank in posts.items()
    ]
    run.write_table("scores", rows, table_schema(SCORES, Scale(tuple(scale)).arrow_type))
    run.files.write(run.model_path("m"), b"model")
    run.write_manifest(manifest)


def night(output, posts, as_of=None, **facts):
    with output.new_run(as_of) as run:
        write_run(run, posts, as_of, **facts)
        if not run.manifest.alerts.gates_failed:
            if run.id > (output.latest() or ""):
                write_views(output, run, {})
            output.publish(run)
    return run.id


@contextmanager
def unfinished_night(output, posts, as_of=None):
    """A job that has written everything, but has not published."""
    with output.new_run(as_of) as run:
        write_run(run, posts, as_of)
        yield run


def in_duckdb(output, sql="SELECT collection, id, run_id, label, stale FROM tollspark_current"):
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute(output.files.read(output.path("views/duckdb.sql")).decode())
        return sorted(database.execute(sql).fetchall())


def in_spark(spark, output, sql="SELECT collection, id, run_id, label, stale FROM tollspark_current"):
    for statement in output.files.read(output.path("views/spark.sql")).decode().split(";")[:-1]:
        spark.sql(statement)
    return sorted(map(tuple, spark.sql(sql).collect()))
