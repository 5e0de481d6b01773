"""Real models and tables in a run folder, built without Spark."""

import functools
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.in_memory import learn_in_memory
from benchmarks.themes.feed import in_memory_target
from tests import synthetic
from tollspark.analysis.scored_target import StoredRows, table_rows
from tollspark.analysis.tables import TABLES, schemas
from tollspark.config import Config
from tollspark.core.counts import Counts
from tollspark.core.scale import Scale
from tollspark.core.settings import Method
from tollspark.model.batch import STATUSES, Batch
from tollspark.model.decisions import polarity
from tollspark.model.predictor import Predictor
from tollspark.model.trust import TransferParams
from tollspark.model.views import SCORERS
from tollspark.store.codec import pack
from tollspark.store.output import Output
from tollspark.store.run import Manifest, ModelEntry
from tollspark.text.features import FEATURE_VERSION
from tollspark.training.refit import Assignment
from tollspark.training.words import pooled_model

WORDS = ("negative", "neutral", "positive")
START = datetime(2026, 3, 2, tzinfo=UTC)
FIRST_ID = 1234567890123456789


def texts(n_posts=300, shares=(1 / 3,) * 3, seed=0):
    return synthetic.posts(n_posts, "phones", shares, seed)[0]


@functools.cache
def models(n_classes):
    """A model adapted to `texts`, and its pooled classifier."""
    shares = (1 / n_classes,) * n_classes
    sources = {topic: synthetic.posts(200, topic, shares) for topic in ("cars", "films", "games")}
    method = Method(transfer={"validate_on_sources": False, "self_training": 3})
    with tempfile.TemporaryDirectory() as cache:
        learned = learn_in_memory(sources, {"phones": texts(400, shares)}, n_classes, method, cache, None, 1)
    return replace(learned["phones"].model, pooled_id="pooled"), learned["phones"].pooled


def build(folder, targets, scale=WORDS, days=10, model=None, report_tables=True, themes=None, start=START, **output):
    """Publish a run. `targets` gives each collection's texts; post n has the id FIRST_ID + n."""
    scale, out = Scale(scale), Output(str(folder))
    previous = out.run(out.latest()) if out.latest() else None
    adapted, pooled = models(len(scale))
    model, known, config = model or adapted, schemas(scale.arrow_type), Config(output=output)
    with out.new_run() as run:
        fallback = pooled_model(pooled, "pooled", TransferParams(0, 0, 0), Method())
        for model_id, value in {id_of(model): model, "pooled": pooled, "fallback": fallback}.items():
            run.files.write(run.model_path(model_id), pack(value))
        entry = ModelEntry(model_id=id_of(model), pooled_id="pooled", since=run.id)
        before = StoredRows(previous if previous and previous.scale == scale else None)
        rows = {name: list(_scores(name, posts, model, pooled, scale, days, start)) for name, posts in targets.items()}
        scored = [scored_target(own, model, pooled, scale, run.id, before, themes) for own in rows.values()]
        tables = [table for table in TABLES if report_tables or not table.for_report]
        for table, own in table_rows(scored, tables).items():
            run.write_table(table, own, known[table])
        run.write_table("rejects", [], known["rejects"])
        run.write_table("scores", [row for own in rows.values() for row in own], known["scores"])
        scores = read(run, "scores")
        stored = scores if config.output.text else scores.drop_columns("text")
        pq.write_table(stored, run.parts("scores")[0], row_group_size=128)
        run.write_manifest(_manifest(run, scale, config, dict.fromkeys(targets, entry), len(scores)))
        out.publish(run)
    return run


def id_of(model):
    """Tests make another model by giving it other offsets."""
    return "own" if np.array_equal(model.label_offsets, models(len(model.label_offsets))[0].label_offsets) else "other"


def read(run, table):
    return pa.Table.from_batches(run.batches(table))


def rewrite(run, table, change):
    """Replace a table by `change` of its rows."""
    run.write_table(table, change(run.rows(table)), read(run, table).schema)


def _scores(name, posts, model, pooled, scale, days, start):
    batch = Batch(posts)
    found = Predictor(model, pooled).predict(batch)
    score, confidence = found.score, found.confidence
    for post, text in enumerate(posts):
        yield {
            "collection": name,
            "id": str(FIRST_ID + post),
            "label": scale.values[found.ranks[post]],
            "label_rank": found.ranks[post],
            "score": score[post],
            "polarity": polarity(found.ranks[post], score[post], len(scale)),
            "probabilities": found.probabilities[post],
            "confidence": confidence[post],
            "status": STATUSES[found.status[post]],
            "scored_by": SCORERS[found.scored_by[post]],
            "model_id": id_of(model),
            "created_at": start + timedelta(days=post % days) if days else None,
            "text_key": batch.keys[post],
            "text": text,
        }


def scored_target(scores, model, pooled, scale, run_id="", previous=None, themes=None):
    """What a run knows of the target that has these rows of `scores/`."""
    assignment = Assignment(ModelEntry(model_id=id_of(model), pooled_id="pooled", since=run_id), None, "new")
    return in_memory_target(
        scores, scale, assignment, Predictor(model, pooled), run_id, previous or StoredRows(), themes
    )


def _manifest(run, scale, config, entries, n_posts):
    rejected = Counts(read=n_posts + 7, kept=n_posts, rejected=7, reasons={"rejected": {"empty_text": 7}})
    return Manifest(
        feature_version=FEATURE_VERSION,
        tollspark_version="0",
        spark_version="0",
        run_id=run.id,
        command="run",
        started_at=START + timedelta(1000),
        scale=list(scale.values),
        config=config.model_dump(mode="json"),
        inputs={},
        counts={"sources": Counts(read=600, kept=600), "targets": rejected},
        models=entries,
        fallback=ModelEntry(model_id="fallback", pooled_id="pooled", since=run.id),
        timings={"ingest": 2.5, "score": 1.0},
    )


def copy_rows(part, names):
    """Repeat a file's rows for each of these collections."""
    table = pq.read_table(part)
    copies = [table.set_column(1, "collection", pa.array([name] * len(table), pa.string())) for name in names]
    pq.write_table(pa.concat_tables(copies), part)
