"""Predictions against true labels and against baselines, as tables. A finished run is measured without Spark."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from tollspark.core.errors import InputError
from tollspark.core.scale import IRRELEVANT_RANK, Scale
from tollspark.core.schemas import COUNT, NUMBER, SUBJECT_COLUMNS, TEXT, Row
from tollspark.core.settings import Method
from tollspark.core.stored import stored
from tollspark.fs.files import file_system
from tollspark.inputs.paths import ResolvedInput
from tollspark.learn import metrics
from tollspark.model.batch import Batch
from tollspark.model.decisions import decide
from tollspark.model.linear import Pooled
from tollspark.model.predictor import Predictor
from tollspark.model.trust import TransferParams
from tollspark.store.models import Models
from tollspark.store.run import RunFolder, parquet_bytes
from tollspark.training.labels import (
    INFORMATIVE,
    Match,
    Post,
    has_texts,
    match_labels,
    named_rows,
    read_labels,
    settings_of,
)
from tollspark.training.sample import Sample, sample_order
from tollspark.training.word_classifier import class_mix, train_classifier
from tollspark.training.words import pooled_model

MIN_POSTS, _FOLDS = 20, 5
_VADER_NEUTRAL = 0.05
# VADER's time grows with the square of a text's length.
_VADER_CHARACTERS = 3000

EVALUATION_VERSION = 1
OURS = "tollspark"
METHODS = (OURS, "pooled", "vader", "in_domain")
MEASURES = ("accuracy", "macro_f1", "balanced_mae", "share_error")
TRUST = ("calibration_error", "interval_coverage", "interval_width", "expected_accuracy")

MAX_LABELS = 1_000_000
_COLUMNS = ["label_rank", "confidence", "status", "scored_by"]


def baselines(posts: Sample, pooled: Pooled, method: Method) -> dict[str, np.ndarray]:
    """Each baseline's ranks (n,) for a labelled sample, by the baseline's name."""
    n_classes, batch = len(pooled.class_mix), Batch(posts.texts, subjects=posts.subjects_and_rivals)
    found = {
        "pooled": Predictor(pooled_model(pooled, "", TransferParams(0, 0, 0), method), pooled).predict(batch).ranks,
        "vader": vader(posts.texts.to_pylist(), n_classes),
    }
    if len(np.unique(posts.keys)) >= MIN_POSTS:
        found["in_domain"] = in_domain(posts, batch, n_classes, method)
    return found


def vader(texts: list[str], n_classes: int) -> np.ndarray:
    """Its usual neutral band is the middle class, if there is one. The other classes share the rest evenly."""
    analyser = SentimentIntensityAnalyzer()
    scores = np.array([analyser.polarity_scores(text[:_VADER_CHARACTERS])["compound"] for text in texts])
    side, middle = divmod(n_classes, 2)
    steps = np.searchsorted(np.linspace(middle * _VADER_NEUTRAL, 1, side + 1)[:-1], np.abs(scores), side="right")
    return np.where(scores < 0, side - steps, side - 1 + middle + steps)


def in_domain(posts: Sample, batch: Batch, n_classes: int, method: Method) -> np.ndarray:
    """Cross-validated training on the collection's own labels. Copies of a text stay in one fold."""
    _, places = np.unique(sample_order(posts.keys, method.seed), return_inverse=True)
    ranks, ordered = np.zeros(len(posts), np.int64), np.argsort(places, kind="stable")
    for fold in range(_FOLDS):
        tested = np.flatnonzero(places % _FOLDS == fold)
        training = posts.take(ordered[places[ordered] % _FOLDS != fold]).head(method.sampling.collection_posts)
        linear, _ = train_classifier([training.collection()], n_classes, method.members)
        log_odds, mix = linear.apply(batch.reading(), tested, batch.keys[tested]), np.bincount(training.labels)
        log_mix = np.log(class_mix(np.pad(mix, (0, n_classes - len(mix)))))
        most_probable = method.labels.decision == "most_probable"
        ranks[tested] = (log_odds + log_mix).argmax(axis=1) if most_probable else decide(log_odds)
    return ranks


@stored("outcome")
@dataclass(frozen=True)
class Outcome:
    """One collection's results, which are small enough for the driver whatever its size."""

    confusions: dict[str, np.ndarray]
    """By method."""
    shares: np.ndarray
    """(3, K): tollspark's estimate, and the low and high ends of its interval."""
    calibration_error: float
    expected_accuracy: float

    @classmethod
    def of(
        cls,
        truth: np.ndarray,
        ranks: Mapping[str, np.ndarray],
        confidence: np.ndarray,
        shares: Sequence[Row],
        summary: Row,
    ) -> "Outcome":
        """Compare each method's `ranks` with `truth`. Arrays are (posts,); `shares` and `summary` are a run's rows."""
        ordered = sorted(shares, key=lambda row: row["label_rank"])
        return cls(
            {method: metrics.confusion(truth, found, len(shares)) for method, found in ranks.items()},
            np.array([[row[column] for row in ordered] for column in ("share", "low", "high")], np.float64),
            metrics.calibration_error(confidence.astype(np.float64), ranks[OURS] == truth),
            summary["expected_accuracy"],
        )

    @property
    def true_shares(self) -> np.ndarray:
        """The share of each class among the true labels, (K,)."""
        counts = self.confusions[OURS].sum(axis=1)
        return counts / counts.sum()

    def rows(self) -> Iterator[Row]:
        """Yield each method's measures. Only tollspark's row has those of calibration and intervals."""
        truth, (estimate, low, high) = self.true_shares, self.shares
        trust = {
            "calibration_error": self.calibration_error,
            # A class that never occurs is inside an interval that starts at 0, give or take rounding.
            "interval_coverage": float(np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9))),
            "interval_width": float(np.mean(high - low)),
            "expected_accuracy": self.expected_accuracy,
        }
        for method in filter(self.confusions.__contains__, METHODS):
            matrix = self.confusions[method]
            yield {
                "method": method,
                "n_posts": int(matrix.sum()),
                "accuracy": metrics.accuracy(matrix),
                "macro_f1": metrics.macro_f1(matrix),
                "balanced_mae": metrics.balanced_mae(matrix),
                "share_error": metrics.share_error(truth, estimate if method == OURS else matrix.sum(0) / matrix.sum()),
            } | (trust if method == OURS else {})


@dataclass
class Evaluation:
    """The outcome of each evaluated collection, with notes for the user."""

    scale: Scale
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    """For each collection, the group that it was held out in, or the run that scored it."""
    notes: list[str] = field(default_factory=list)

    def measures(self) -> list[Row]:
        """List one row per collection and method, sorted by collection."""
        return [
            {"collection": name, "group": self.groups[name]} | row
            for name, outcome in sorted(self.outcomes.items())
            for row in outcome.rows()
        ]

    def tables(self) -> dict[str, pa.Table]:
        """Build the tables `measures`, `confusion` and `shares`, each with its format version."""
        label = self.scale.arrow_type
        columns = {
            "measures": {"group": TEXT, "method": TEXT, "n_posts": COUNT} | dict.fromkeys(MEASURES + TRUST, NUMBER),
            "confusion": {"method": TEXT, "true_label": label, "label": label, "n_posts": COUNT},
            "shares": {"label": label} | dict.fromkeys(("true_share", "share", "low", "high"), NUMBER),
        }
        rows = {"measures": self.measures(), "confusion": self._confusion_rows(), "shares": self._share_rows()}
        return {
            name: pa.Table.from_pylist(
                [row | {"format_version": EVALUATION_VERSION} for row in rows[name]],
                pa.schema({"format_version": pa.int32(), "collection": TEXT} | columns[name]),
            )
            for name in columns
        }

    def write(self, folder: str) -> None:
        """Write each table as NAME.parquet in a folder, replacing any that is there."""
        for name, table in self.tables().items():
            try:
                file_system(folder).write(f"{folder}/{name}.parquet", parquet_bytes(table))
            except OSError as error:
                raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another --output.") from None

    def _confusion_rows(self) -> list[Row]:
        values = self.scale.values
        return [
            {"collection": name, "method": method, "true_label": values[true], "label": values[said], "n_posts": count}
            for name, outcome in sorted(self.outcomes.items())
            for method, matrix in outcome.confusions.items()
            for (true, said), count in np.ndenumerate(matrix)
        ]

    def _share_rows(self) -> list[Row]:
        return [
            {"collection": name, "label": label, "true_share": true, "share": share, "low": low, "high": high}
            for name, one in sorted(self.outcomes.items())
            for label, true, share, low, high in zip(self.scale.values, one.true_shares, *one.shares, strict=True)
        ]


def evaluate_run(run: RunFolder, inputs: Sequence[ResolvedInput]) -> Evaluation:
    """How a run's stored labels agree with those in `inputs`. Raises InputError if none can test it."""
    settings, with_texts = settings_of(run), has_texts(run)
    labels, posts = read_labels(inputs, settings, MAX_LABELS), named_rows(run, _COLUMNS + ["text"] * with_texts)
    matches, notes = match_labels(labels, posts, run.scale, settings)
    by_collection = _fair_test(matches, notes)
    if not by_collection:
        paths = ", ".join(one.spec.path for one in inputs)
        raise InputError(f"No label in {paths} can test run {run.id}. {' '.join(notes) or 'All are blank.'}")
    if not with_texts:
        notes.append("The run holds no texts, so there are no baselines.")

    evaluation, models = Evaluation(run.scale, groups=dict.fromkeys(by_collection, run.id), notes=notes), Models.of(run)
    method = Method.model_validate(
        {name: value for name, value in run.manifest.config.items() if name in Method.model_fields}
    )
    shares, summaries = run.rows("shares"), {row["collection"]: row for row in run.rows("summary")}
    for name, labelled in by_collection.items():
        truth, ranks = np.array([rank for _, rank in labelled]), {OURS: _column(labelled, "label_rank")}
        if with_texts:
            about = ([post.get(column) for post, _ in labelled] for column in SUBJECT_COLUMNS)
            subjects = settings.named_subjects.with_aliases(*about)
            sample = Sample.of([post["text"] for post, _ in labelled], truth, subjects=subjects)
            with threadpool_limits(1):
                ranks |= baselines(sample, models.pooled(run.manifest.models[name].pooled_id), method)
        own = [row for row in shares if row["collection"] == name]
        evaluation.outcomes[name] = Outcome.of(truth, ranks, _column(labelled, "confidence"), own, summaries[name])
    if any(len(labelled) < 0.9 * summaries[name]["n_posts"] for name, labelled in by_collection.items()):
        notes.append("Only part of the posts is labelled, so the true shares are themselves an estimate.")
    return evaluation


def _column(labelled: Sequence[tuple[Post, int]], name: str) -> np.ndarray:
    return np.array([post[name] for post, _ in labelled])


def _objection(match: Match) -> str | None:
    if match.post["scored_by"] == "given":
        return "the run was given them"
    if match.rank == IRRELEVANT_RANK or match.post["status"] == "off_topic":
        return "their posts are off topic"
    if match.part == INFORMATIVE:
        return "`sample` chose their posts for being hard"
    return "their posts are in an unsupported language" if match.post["status"] == "unsupported_language" else None


def _fair_test(matches: Sequence[Match], notes: list[str]) -> dict[str, list[tuple[Post, int]]]:
    """Each collection's posts that can test the run, once each, with the label that most copies give."""
    left_out, votes, posts = Counter[str](), defaultdict[tuple[str, str], Counter[int]](Counter), {}
    for match in matches:
        if objection := _objection(match):
            left_out[objection] += 1
        else:
            key = match.post["collection"], match.post["id"]
            posts[key] = match.post
            votes[key][match.rank] += 1
    by_collection = defaultdict(list)
    for key, counts in sorted(votes.items()):
        (rank, most), *others = counts.most_common(2)
        if others and others[0][1] == most:
            left_out["they contradict each other"] += counts.total()
        else:
            by_collection[key[0]].append((posts[key], rank))
    notes += [f"{count:,} labels do not count, because {reason}." for reason, count in left_out.items()]
    return by_collection
