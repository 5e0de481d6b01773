"""One collection's predictions against its true labels, and the tables that they make."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tollspark.core.errors import InputError
from tollspark.core.scale import Scale
from tollspark.core.schemas import COUNT, NUMBER, TEXT, Row
from tollspark.core.stored import stored
from tollspark.fs.files import file_system
from tollspark.learn import metrics
from tollspark.store.run import parquet_bytes

EVALUATION_VERSION = 1
OURS = "tollspark"
METHODS = (OURS, "pooled", "vader", "in_domain")
MEASURES = ("accuracy", "macro_f1", "balanced_mae", "share_error")
TRUST = ("calibration_error", "interval_coverage", "interval_width", "expected_accuracy")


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
