"""Sums and samples of a run's scores. Sums of parts merge into that of the whole, from which shares are estimated."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.mentions import by_mention
from tollspark.core.schemas import SCORES, SUBJECT_COLUMNS, Row, table_schema
from tollspark.model.shares import ShareEstimator, Tally
from tollspark.model.views import ANSWERED
from tollspark.text.hashes import crc32, hash_numbers
from tollspark.training.sample import quotas

UNCOUNTED = ("unsupported_language", "off_topic")
"""The statuses of the posts that are in no share."""
EPOCH, NO_DAY = date(1970, 1, 1), -(10**7)
SUMMED_COLUMNS = (
    *("collection", "status", "label_rank", "scored_by", "theme", "created_at", "confidence", "text_key"),
    *("theme_labels", "reach"),
)
# Whole numbers add up to the same in any order, so partitioning cannot change a mean.
_UNIT = 1e7
_KEYS = ("collection", "status", "label_rank", "scored_by", "theme", "mention", "day")
_MERGED_BY = {"newest": np.maximum, "digest": np.bitwise_xor, "first": np.minimum, "last": np.maximum}
_TIE_BITS, _MOST_REACH = 27, 2**35
_MICROS_A_DAY, _NEVER = 86_400_000_000, 2**62

SUMS_SCHEMA = pa.schema(
    [
        *map(table_schema(SCORES).field, _KEYS[:-2]),
        ("mention", pa.string()),
        *((name, pa.int64()) for name in ("day", "count", "copies", *_MERGED_BY, "confidence", "top", "weight")),
        ("weight_squared", pa.float64()),
    ]
)
"""The columns that `sums_of` gives. A row with a `mention` counts the mentions of that theme, and no posts."""

SAMPLED_COLUMNS = (
    *("collection", "id", "text_key", "created_at", "text", *SUBJECT_COLUMNS),
    *("label_rank", "score", "probabilities", "confidence", "status", "scored_by"),
    *("theme", "theme_labels", "reach", "input_label"),
)
SAMPLE_SCHEMA = pa.schema([*map(table_schema(SCORES).field, SAMPLED_COLUMNS), ("day", pa.date32())])
_N_HASHES, _READ_CHARACTERS = 2**32, 1000
# Of all a target's days together. Each of the latest days has its most in any case.
_ALL_DAYS_POSTS, _LATEST_DAYS = 20_000, 3


@dataclass
class Aggregate:
    """How many of the posts that count in shares have each label. Each array has the shape (K,).

    A post with no known word says nothing of the mix, so the estimate reads only the `informative` ones. Those include
    the ones that a teacher `answered`, and any that are extrapolated from random answers with a `variance`.
    """

    counts: np.ndarray
    informative: np.ndarray
    answered: np.ndarray
    variance: np.ndarray

    @classmethod
    def empty(cls, n_classes: int) -> "Aggregate":
        """Start sums that hold no post."""
        return cls(*np.zeros((4, n_classes), np.int64))

    @classmethod
    def of_row(cls, row: Row) -> "Aggregate":
        """From a stored row with these fields. Earlier releases did not count answers."""
        counts = np.array(row["counts"], np.int64)
        later = (0 * counts if row.get(name) is None else np.array(row[name]) for name in ("answered", "variance"))
        return cls(counts, np.array(row["informative"]), *later)

    @property
    def tally(self) -> Tally:
        """What the estimator reads."""
        return Tally(self.informative - self.answered, self.answered, self.variance)

    def add(self, status: str, rank: int, is_answer: bool, count: int) -> None:
        """Add posts with this status and label."""
        self.counts[rank] += count
        self.informative[rank] += count * (status == "ok" or is_answer)
        self.answered[rank] += count * is_answer

    def __add__(self, other: "Aggregate") -> "Aggregate":
        return Aggregate(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __sub__(self, other: "Aggregate") -> "Aggregate":
        return Aggregate(
            *(mine - theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass
class Extent:
    """Which posts a day holds: their number, a hash that their order does not affect, and their first and last time."""

    n_posts: int = 0
    digest: int = 0
    first: datetime | None = None
    last: datetime | None = None

    def __add__(self, other: "Extent") -> "Extent":
        times = list(filter(None, (self.first, self.last, other.first, other.last)))
        span = min(times, default=None), max(times, default=None)
        return Extent(self.n_posts + other.n_posts, self.digest ^ other.digest, *span)


@dataclass
class Reach:
    """Posts that each weigh their reach plus one, for the author: the weights by label, and the largest reach."""

    predicted: np.ndarray
    answered: np.ndarray
    squares: float = 0
    top: int = 0

    def __add__(self, other: "Reach") -> "Reach":
        weights = self.predicted + other.predicted, self.answered + other.answered
        return Reach(*weights, self.squares + other.squares, max(self.top, other.top))

    @property
    def total(self) -> int:
        """The sum of the weights."""
        return int((self.predicted + self.answered).sum())

    @property
    def tally(self) -> Tally:
        """What the estimator reads."""
        return Tally(self.predicted, self.answered, 0 * self.answered, np.array([self.squares / self.total]))


@dataclass
class CollectionAggregate:
    """A target's sums in all, by day and by subject. `confidence` is summed over the posts that count in shares."""

    whole: Aggregate
    days: dict[date, Aggregate] = field(default_factory=dict)
    subjects: dict[str, Aggregate] = field(default_factory=dict)
    groups: dict[tuple[str, str], Aggregate] = field(default_factory=dict)
    """By kept column and value."""
    by_status: Counter[str] = field(default_factory=Counter)
    confidence: float = 0
    newest: datetime | None = None
    extents: dict[date | None, Extent] = field(default_factory=lambda: defaultdict(Extent))
    themes: dict[str, Aggregate] = field(default_factory=dict)
    by_theme: Counter[str | None] = field(default_factory=Counter)
    daily_themes: dict[date | None, Counter[tuple[str, int]]] = field(default_factory=lambda: defaultdict(Counter))
    """The posts that count in shares, by theme and label."""
    checks: dict[date | None, Aggregate] = field(default_factory=dict)
    """What random answers add to the sums of their day."""
    mentions: dict[str, dict[date | None, Aggregate]] = field(default_factory=lambda: defaultdict(dict))
    """By keyword theme and day."""
    reach: dict[date | None, Reach] = field(default_factory=dict)

    @property
    def total(self) -> Aggregate:
        """The whole, with what random answers add."""
        return sum(self.checks.values(), self.whole)

    def on(self, day: date | None) -> Aggregate:
        """The same for one day, or for the posts without a time."""
        nothing = Aggregate.empty(len(self.whole.counts))
        own = self.days.get(day, nothing) if day else self.whole - sum(self.days.values(), nothing)
        return own + self.checks.get(day, nothing)

    def check(self, day: date | None, estimator: ShareEstimator, residuals: np.ndarray, weights: np.ndarray) -> None:
        """Take in the answers that were drawn at random on one day, as `ShareEstimator.checked` takes them."""
        predicted, answered, variance, _ = estimator.checked((before := self.on(day)).tally, residuals, weights)
        self.checks[day] = Aggregate(before.counts, predicted + answered, answered, variance) - before

    def add(
        self,
        status: str,
        rank: int,
        scored_by: str,
        theme: str | None,
        day: date | None,
        n_counted: int,
        n_posts: int,
        confidence: float,
    ) -> None:
        """Add posts of one status, label, scorer, theme and day. `confidence` is summed over the `n_counted`."""
        self.by_status[status] += n_posts
        self.by_theme[theme] += n_posts
        if status in UNCOUNTED:
            return
        self.confidence += confidence
        n_classes, is_answer = len(self.whole.counts), scored_by in ANSWERED
        daily = [] if day is None else [self.days.setdefault(day, Aggregate.empty(n_classes))]
        themed = [] if theme is None else [self.themes.setdefault(theme, Aggregate.empty(n_classes))]
        if theme is not None:
            self.daily_themes[day][theme, rank] += n_counted
        for part in (self.whole, *daily, *themed):
            part.add(status, rank, is_answer, n_counted)


def day_numbers(times: pa.Array, zone: str) -> np.ndarray:
    """The day (n,) of each time in this zone, counted from EPOCH, or NO_DAY."""
    local = times.cast(pa.timestamp("us", "UTC"))
    if zone != "UTC":
        local = pa.array(local.to_pandas().dt.tz_convert(zone).dt.tz_localize(None), pa.timestamp("us"))
    return _micros(local, NO_DAY * _MICROS_A_DAY) // _MICROS_A_DAY


def sums_of(rows: pa.RecordBatch, zone: str) -> pa.Table:
    """Of rows with SUMMED_COLUMNS, those from `theme` on being optional but for the time, confidence and text key.

    One that stands for `copies` has their `newest` time.
    """
    names = rows.schema.names
    if "theme_labels" not in names or rows["theme_labels"].null_count == len(rows):
        return _summed(rows, zone)
    mentions = by_mention(rows.select([name for name in names if name in (*SUMMED_COLUMNS, "id") and name != "theme"]))
    return pa.concat_tables([_summed(one, zone) for one in (rows, mentions) if len(one)])


def _summed(rows: pa.RecordBatch, zone: str) -> pa.Table:
    times, names, ones = rows["created_at"], rows.schema.names, np.ones(len(rows), np.int64)
    last, by_text = _micros(times, -_NEVER), hash_numbers(rows["text_key"].to_numpy())
    weights = 1 + ((top := _reach_keys(rows)) >> _TIE_BITS)
    columns = {name: rows[name] if name in names else pa.nulls(len(rows), pa.string()) for name in _KEYS[:-1]} | {
        "day": day_numbers(times, zone),
        "count": ones,
        "copies": rows["copies"] if "copies" in names else ones,
        "newest": _micros(rows["newest"], -_NEVER) if "newest" in names else last,
        "digest": np.where(last == -_NEVER, by_text, hash_numbers(last, by_text)),
        "first": _micros(times, _NEVER),
        "last": last,
        "confidence": (rows["confidence"].to_numpy().astype(np.float64) * _UNIT).astype(np.int64),
        "top": top,
        "weight": weights,
        "weight_squared": np.square(weights, dtype=np.float64),
    }
    return merge_sums(pa.table(columns))


def _reach_keys(rows: pa.RecordBatch) -> np.ndarray:
    """Each post's reach (n,), followed by a hash of its id, so that one post of a group has the largest key."""
    if "reach" not in rows.schema.names or rows["reach"].null_count == len(rows):
        return np.zeros(len(rows), np.int64)
    reach = np.minimum(rows["reach"].fill_null(0).to_numpy(), _MOST_REACH)
    ties = crc32(rows["id"]) % 2**_TIE_BITS if "id" in rows.schema.names else 0
    return (reach << _TIE_BITS | ties) * (reach > 0)


def merge_sums(sums: pa.Table) -> pa.Table:
    """The same sums, with one row for each group."""
    keys = [sums[name].combine_chunks().dictionary_encode() for name in _KEYS]
    places = [key.indices.fill_null(len(key.dictionary)).to_numpy() for key in keys]
    groups = pa.array(np.ravel_multi_index(places, [len(key.dictionary) + 1 for key in keys])).dictionary_encode()
    # NumPy sorts 16-bit numbers in linear time.
    order = np.argsort(groups.indices.to_numpy().astype(np.min_scalar_type(len(groups.dictionary))), kind="stable")
    starts = np.cumsum([0, *np.bincount(groups.indices.to_numpy())[:-1]])
    columns = {name: key.take(order[starts]).dictionary_decode() for name, key in zip(_KEYS, keys, strict=True)}
    for name in sums.column_names[len(_KEYS) :]:
        columns[name] = (
            (_MERGED_BY | {"top": np.maximum}).get(name, np.add).reduceat(sums[name].to_numpy()[order], starts)
        )
    return pa.table(columns)


def as_aggregates(sums: pa.Table | None, n_classes: int) -> dict[str, CollectionAggregate]:
    """Merged sums, by collection."""
    aggregates: dict[str, CollectionAggregate] = defaultdict(lambda: CollectionAggregate(Aggregate.empty(n_classes)))
    rows = zip(*sums.to_pydict().values(), strict=True) if sums else ()
    for name, status, rank, scorer, theme, mention, number, count, copies, *rest in sorted(rows, key=str):
        aggregate, (newest, digest, first, last, confidence, top, weight, squared) = aggregates[name], rest
        day = None if number == NO_DAY else EPOCH + timedelta(number)
        if mention is not None:
            if status not in UNCOUNTED:
                aggregate.mentions[mention].setdefault(day, Aggregate.empty(n_classes)).add(status, rank, False, count)
            continue
        if status == "ok":
            weights, is_answer = weight * np.eye(n_classes)[rank], scorer in ANSWERED
            own = Reach(weights * (not is_answer), weights * is_answer, squared, top >> _TIE_BITS)
            aggregate.reach[day] = aggregate.reach[day] + own if day in aggregate.reach else own
        aggregate.add(status, rank, scorer, theme, day, count, copies, confidence / _UNIT)
        aggregate.extents[day] += Extent(copies, digest, _moment(first), _moment(last))
        aggregate.newest = max(filter(None, [aggregate.newest, _moment(newest)]), default=None)
    return aggregates


def _micros(times: pa.Array, missing: int) -> np.ndarray:
    return times.cast(pa.timestamp("us", times.type.tz)).cast(pa.int64()).fill_null(missing).to_numpy()


def _moment(micros: int) -> datetime | None:
    return None if abs(micros) == _NEVER else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=micros)


@dataclass(frozen=True)
class SampleLimits:
    """A post is sampled if its hash is below its collection's `uniform` limit, or below its day's in `daily`.

    So is one whose reach has one of the keys `most_seen`. No off-topic post is.
    """

    uniform: Mapping[str, int]
    daily: Mapping[str, Mapping[int, int]]
    zone: str
    most_seen: np.ndarray

    def draw(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The sampled posts as rows of SAMPLE_SCHEMA, with long texts cut."""
        for batch in filter(len, batches):
            names, days = batch["collection"].dictionary_encode(), day_numbers(batch["created_at"], self.zone)
            pairs, known = (
                pa.array(days << 32 | names.indices.to_numpy()).dictionary_encode(),
                names.dictionary.to_pylist(),
            )
            groups = ((known[pair % 2**32], pair >> 32) for pair in pairs.dictionary.to_pylist())
            limits = [max(self.uniform[name], self.daily[name].get(day, 0)) for name, day in groups]
            chosen = crc32(batch["id"]) < np.array(limits, np.int64)[pairs.indices.to_numpy()]
            if len(self.most_seen):
                chosen |= np.isin(_reach_keys(batch), self.most_seen)
            rows = np.flatnonzero(chosen & pc.not_equal(batch["status"], "off_topic").to_numpy(zero_copy_only=False))
            found = dict(zip(SAMPLED_COLUMNS, batch.select(SAMPLED_COLUMNS).take(rows).columns, strict=True))
            found["text"] = pc.utf8_slice_codeunits(found["text"], 0, _READ_CHARACTERS)
            found["day"] = pa.array(days[rows].astype(np.int32), pa.date32(), mask=days[rows] == NO_DAY)
            yield pa.record_batch(found).cast(SAMPLE_SCHEMA)

    def split(self, name: str, posts: pa.Table) -> tuple[pa.Table, pa.Table, pa.Table]:
        """A target's drawn posts as its uniform sample, as that of its days, and those that most people saw."""
        days, which = np.unique(posts["day"].cast(pa.int32()).fill_null(NO_DAY).to_numpy(), return_inverse=True)
        daily, hashes = np.array([self.daily[name].get(day, 0) for day in days], np.int64), crc32(posts["id"])
        keys = np.concatenate([np.zeros(0, np.int64), *map(_reach_keys, posts.to_batches())])
        masks = hashes < self.uniform[name], hashes < daily[which], np.isin(keys, self.most_seen)
        return posts.filter(masks[0]), posts.filter(masks[1]), posts.filter(masks[2])


@dataclass(frozen=True)
class Sampling:
    """How many of a target's scores are sampled in all, and if `by_day`, of each day in this zone."""

    zone: str
    by_day: bool
    target_posts: int = 8000
    day_posts: int = 1000

    def limits(self, sums: pa.Table | None) -> SampleLimits:
        """For the posts with these sums. No target affects another's, and more posts never raise one."""
        names = sums["collection"].unique().to_pylist() if sums else []
        by_target, uniform, daily = {name: dict[int, int]() for name in names}, {}, {}
        tops = sums["top"].to_numpy() if sums else np.zeros(0, np.int64)
        sums = sums and sums.filter(pc.field("mention").is_null() & (pc.field("status") != "off_topic"))
        counts = sums.group_by(["collection", "day"], use_threads=False).aggregate([("count", "sum")]) if sums else None
        for row in counts.to_pylist() if counts else ():
            by_target[row["collection"]][row["day"]] = row["count_sum"]
        for name, own in by_target.items():
            days = sorted(own.keys() - {NO_DAY}) if self.by_day else []
            sizes = np.array([own[day] for day in days], np.int64)
            wanted = quotas(np.minimum(sizes, self.day_posts), _ALL_DAYS_POSTS)
            wanted[-_LATEST_DAYS:] = np.minimum(sizes[-_LATEST_DAYS:], self.day_posts)
            uniform[name] = _N_HASHES * self.target_posts // max(sum(own.values()), self.target_posts)
            daily[name] = dict(zip(days, (_N_HASHES * wanted // sizes).tolist(), strict=True))
        return SampleLimits(uniform, daily, self.zone, np.unique(tops[tops > 0]))
