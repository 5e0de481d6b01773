"""Reading the tables of scores that `outside.tables` names."""

import csv
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.core.decoding import decode
from tollspark.core.errors import InputError
from tollspark.encoder.classifier import valence_of
from tollspark.fs.files import file_system
from tollspark.learn.sample import Sample, sample_order
from tollspark.learn.views.external import ScoreTable

MAX_SCORES, _MAX_BYTES = 200_000, 500_000_000
_COLUMNS = ("collection", "id", "score")

Scores = dict[tuple[str, str], float]
"""By collection and id. The collection is "" where the table names none."""


def read_scores(path: str) -> Scores:
    """The scores in a CSV or Parquet file. Raises InputError for one that is unusable."""
    scores: Scores = {}
    try:
        for number, row in enumerate(_records(path), 1):
            if number > MAX_SCORES:
                raise InputError(f"{path} has over {MAX_SCORES:,} rows, which is the limit. Give a sample of them.")
            if (score := _score(row["score"], f"Record {number} of {path}")) is None:
                continue
            collection, post_id = ("" if row.get(name) is None else str(row[name]).strip() for name in _COLUMNS[:2])
            if scores.setdefault((collection, post_id), score) != score:
                raise InputError(f"{path} gives the id {post_id} two scores. Keep one, or add a `collection` column.")
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"Cannot read the score table {path}: {error}. Give a UTF-8 CSV or Parquet file.") from None
    if not scores:
        raise InputError(f"The score table {path} holds no score. Fill its `score` column.")
    return scores


def _records(path: str) -> Iterator[dict[str, Any]]:
    files = file_system(path)
    if (info := files.info(path)) is None or info.is_folder or info.size > _MAX_BYTES:
        raise InputError(f"The score table {path} is missing, a folder, or over 500 MB. Name one CSV or Parquet file.")
    content = files.read(path)
    if content.startswith(b"PAR1"):
        table = pq.ParquetFile(io.BytesIO(content))
        names = table.schema_arrow.names
        batches = table.iter_batches(columns=[name for name in _COLUMNS if name in names])
        rows: Iterator[dict[str, Any]] = (row for batch in batches for row in batch.to_pylist())
    else:
        rows = reader = csv.DictReader(io.StringIO(decode(content), newline=""))
        names = list(reader.fieldnames or ())
    if not {"id", "score"} <= set(names):
        raise InputError(f"The score table {path} needs the columns `id` and `score`, and has {names}. Rename them.")
    return rows


def _score(value: Any, where: str) -> float | None:
    """None for a blank."""
    text = "" if value is None else str(value).strip()
    try:
        score = float(text or "nan")
    except ValueError:
        score = math.inf if (valence := valence_of(text)) is None else valence
    if math.isinf(score):
        raise InputError(f"{where} has the score {text[:40]!r}. Use numbers, or negative, neutral and positive.")
    return None if math.isnan(score) else score


def score_table(name: str, scored: list[tuple[str, str, float]], seed: int) -> ScoreTable:
    """Make a table of each post's text, subject and score. Copies of a text with one subject share their mean score."""
    posts = Sample.of([one[0] for one in scored], subjects=[one[1] for one in scored])
    _, firsts, which = np.unique(sample_order(posts.keys, seed), return_index=True, return_inverse=True)
    means = np.bincount(which, [score for *_, score in scored]) / np.bincount(which)
    return ScoreTable(name, posts.take(firsts), means)
