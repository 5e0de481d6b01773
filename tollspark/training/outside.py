"""Models that were trained elsewhere: other teams' runs, sequence classifiers and tables of scores.

All that is known of one is how it ranks the target's posts.
"""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from scipy.stats import rankdata

from tollspark.core.decoding import decode
from tollspark.core.errors import InputError
from tollspark.core.settings import Method, TollSettings
from tollspark.core.stored import stored
from tollspark.encoder.classifier import valence_of
from tollspark.fs.files import file_system
from tollspark.model.decisions import centred, expected_rank
from tollspark.model.linear import Linear, fold
from tollspark.model.predictor import Predictor
from tollspark.model.views import ClassifierView, QuantileMap, TableView, values_at
from tollspark.store.models import Models
from tollspark.store.output import find_run
from tollspark.text.product import column_counts
from tollspark.training.adaptation import MIN_POSTS, TargetPosts, ViewFit, agreement_with, run_toll
from tollspark.training.sample import Answers, Sample, sample_order

_START, _KNOTS, _LABEL_LOG_ODDS = 0.4, 16, 4.0
# Trust grows from none to full between these correlations with the rest of the model, less chance.
_NO_TRUST, _FULL_TRUST = 0.1, 0.5

MAX_SCORES, _MAX_BYTES = 200_000, 500_000_000
_COLUMNS = ("collection", "id", "score")

Scores = dict[tuple[str, str], float]
"""By collection and id. The collection is "" where the table names none."""


@stored("exported", "name linear")
@dataclass(frozen=True)
class Exported:
    """Another team's pooled classifier."""

    name: str
    linear: Linear


def weigh(
    name: str, rows: sparse.csr_matrix, anchor: np.ndarray, member: np.ndarray, settings: TollSettings
) -> tuple[float, ViewFit]:
    """A member's share of the log-odds, and a fit without a view that reports it.

    `anchor` and `member` are the log-odds (u, K) of the base and of the member, on the `rows` that the member covers.
    """
    row = {"name": name, "agreement": None, "start_weight": _START, "toll_weight": None, "final_weight": 0.0}
    if len(anchor) < MIN_POSTS:
        return 0.0, ViewFit(None, [row], ["outside_member_unmatched"])
    both, chance = centred(np.array([anchor, member])), 2 / np.sqrt(len(anchor))  # Two standard errors.
    agreement = agreement_with(anchor, both)
    trust, weight = np.clip((agreement[1] - chance - _NO_TRUST) / (_FULL_TRUST - _NO_TRUST), 0, 1), _START
    if trust > 0 and settings.enabled:
        found = float(run_toll(rows, both, np.array([1 - _START, _START]), agreement, settings, None)[0][1])
        row["toll_weight"], weight = found, weight + settings.influence * (found - _START)
    share, inverted = float(trust * min(weight, 0.99)), agreement[1] < -_NO_TRUST - chance
    warnings = ["outside_member_inverted"] if inverted else ["outside_member_useless"] * (share < _START / 10)
    return share, ViewFit(None, [row | {"agreement": float(agreement[1]), "final_weight": share}], warnings)


def fit_scores(answers: Answers, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
    """A view that speaks on the posts that a teacher has scored, and runs its classifier, if any, on the others."""
    name, keys, scores = answers.teacher or "", answers.posts.keys, np.asarray(answers.scores, np.float64)
    order = np.argsort(keys)
    own = values_at(target.keys, keys[order], scores[order])
    covered = ~np.isnan(own)
    anchor = centred(target.log_odds(base)[covered])
    if len(anchor) < MIN_POSTS:
        return weigh(name, target.rows[covered], anchor, anchor, method.toll)[1]
    quantiles = match_quantiles(own[covered], anchor)
    share, fit = weigh(name, target.rows[covered], anchor, quantiles(own[covered]), method.toll)
    table = share / (1 - share), quantiles, keys[order], scores[order]
    view = ClassifierView(*table, answers.classifier) if answers.classifier else TableView(*table)
    return replace(fit, view=view) if share else fit


def match_quantiles(scores: np.ndarray, anchor: np.ndarray) -> QuantileMap:
    """A score (u,) is worth the log-odds of the posts that the anchor (u, K) ranks as high. Ties share a knot.

    Scores with one value for each class are labels, and say more than the anchor could.
    """
    if len(values := np.unique(scores)) == anchor.shape[1]:
        return QuantileMap(values, centred(_LABEL_LOG_ODDS * np.eye(len(values))))
    ranked = anchor[np.argsort(expected_rank(anchor), kind="stable")]
    scores = np.sort(scores)
    bins = ((rankdata(scores) - 0.5) * _KNOTS / len(scores)).astype(int)
    groups = [bins == number for number in np.unique(bins)]
    knots = np.array([np.median(scores[group]) for group in groups])
    return QuantileMap(knots, np.array([ranked[group].mean(axis=0) for group in groups]))


def fit_exported(exported: Exported, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
    """It is linear in the same features, so its part for this target's columns folds into the word model.

    Feature versions hash plain words alike, so a classifier of an earlier one still serves.
    """
    columns, native, model = column_counts(target.rows)[0], ~target.foreign, base.model
    theirs, rows = Linear(columns, exported.linear.weights_at(columns)), target.rows[native]
    share, fit = weigh(exported.name, rows, target.log_odds(base)[native], theirs.log_odds(rows), method.toll)
    if not share:
        return fit
    own, self_trained = fold([(1 - share, model.own), (share, theirs)]), fold([(1 - share, model.self_trained)])
    pooled_weight = (1 - share) * model.pooled_weight
    return replace(fit, model=replace(model, pooled_weight=pooled_weight, own=own, self_trained=self_trained))


def on_scale(linear: Linear, n_classes: int) -> Linear:
    """The same classifier for a scale of another length, whose ends it shares."""
    theirs, ours = np.linspace(0, 1, linear.weights.shape[1]), np.linspace(0, 1, n_classes)
    mapping = np.array([np.interp(ours, theirs, unit) for unit in np.eye(len(theirs))], np.float32)
    return Linear(linear.columns, centred(linear.weights @ mapping))


def read_exported(path: str, n_classes: int) -> Exported:
    """The pooled classifier of a run in `outside.runs`."""
    run = find_run(path)
    return Exported(path, on_scale(Models.of(run).pooled(run.manifest.fallback.pooled_id).linear, n_classes))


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


def score_table(name: str, scored: list[tuple[str, str, float]], seed: int) -> Answers:
    """Make a table of each post's text, subject and score. Copies of a text with one subject share their mean score."""
    posts = Sample.of([one[0] for one in scored], subjects=[one[1] for one in scored])
    _, firsts, which = np.unique(sample_order(posts.keys, seed), return_index=True, return_inverse=True)
    means = np.bincount(which, [score for *_, score in scored]) / np.bincount(which)
    return Answers(teacher=name, posts=posts.take(firsts), scores=means)
