"""The ordered labels that results use, and how they are inferred from the sources."""

import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from tollspark.core.errors import InputError, some

if TYPE_CHECKING:
    import pyarrow as pa

MAX_CLASSES = 11
IRRELEVANT, IRRELEVANT_RANK = "irrelevant", -1
"""The label of a post that is not about its target, and what stands for its rank."""
_IRRELEVANT = (IRRELEVANT, "not relevant", "unrelated", "off topic", "spam")

_NUMBER = re.compile(r"([+-]?(?:\d{1,15}(?:[.,]\d*)?|\.\d+)(?:e[+-]?0?\d)?)(?: ?stars?)?", re.ASCII)
_STAR = "stars?|bintang|étoiles?|estrel+as?|sterne?|stell[ae]|sterren|ster|yıldız|gwiazd\\w*|звезд\\w*|星|つ星|颗星|sao"
_STAR += "|stjerner?|stjärn(?:a|or)"
_OUT_OF = r"(?:out of|of|sur|de|von|van|dari|av|af|su|/) ?(?:5|10)(?:[.,]0)?"
_STARS = re.compile(rf"(?:rated )?(\d(?:[.,]\d)?|10) ?(?:{_OUT_OF}(?: ?(?:{_STAR}))?|{_STAR})")
_STARS_FIRST = re.compile(r"(?:bintang |5つ星のうち)(\d(?:\.\d)?)")
_MISSING = {"", "nan", "null", "na", "<na>", "#n/a", "\\n"}
_SHORT_FORMS = {"neg": "negative", "neu": "neutral", "neut": "neutral", "pos": "positive"}
_DEGREES = {"": 2, "very ": 3, "extremely ": 4, "strongly ": 3, "highly ": 3, "somewhat ": 1, "slightly ": 1}
_WORDS = {
    **{degree + "negative": -level for degree, level in _DEGREES.items()},
    **{degree + "positive": level for degree, level in _DEGREES.items()},
    "neutral": 0,
    "objective": 0,
    "objective or neutral": 0,
    "very bad": -3,
    "bad": -2,
    "good": 2,
    "very good": 3,
    "not recommended": -2,
    "recommended": 2,
    "no": -2,
    "yes": 2,
    "false": -2,
    "true": 2,
}
_ADVICE = (
    'Name the labels, lowest first, in input.scale (such as ["negative", "neutral", "positive"]), and give each '
    "input that uses other labels a label_map. `tollspark init` writes both."
)
# What follows a table's folder in the path of one of its files: partition folders, a part's name, or both.
_WITHIN_TABLE = re.compile(r"(/[^/=]+=[^/]+)+/[^/]+$|/part-[^/]+$")
# A class with less than this share gathers in a few topics, so that the others lack it far more often than by lot.
_RARE_SHARE, _LEAST_CHANCE = 0.1, 1e-4

LabelCounts = Mapping[str, int]
Span = tuple[float, float]
"""The ends of a scale of numbers."""


def canonical(label: object) -> str | None:
    """Spell a label in one way: " Very_Positive" is "very positive", and 4.0 is "4". A missing one gives None."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().replace("−", "-").replace("’", "'").split())
    if label is None or text in _MISSING:
        return None
    if re.fullmatch("([★⭐]\ufe0f?){1,5}☆*", text):
        return str(text.count("★") + text.count("⭐"))
    if number := _NUMBER.fullmatch(text) or _STARS.fullmatch(text) or _STARS_FIRST.fullmatch(text):
        value = float(number[1].replace(",", "."))
        return str(int(value)) if value.is_integer() else repr(value)
    words = re.sub(r"(?<=[^\W\d])[_-](?=[^\W\d])", " ", text).split(" ")
    return " ".join(_SHORT_FORMS.get(word, word) for word in words)


def _number(key: str | None) -> float | None:
    return float(key) if key and _NUMBER.fullmatch(key) else None


def has_known_order(key: str) -> bool:
    """Tell whether a canonical label is a number or one of the usual words."""
    return key in _WORDS or _number(key) is not None


def span_of(labels: Sequence[str]) -> Span | None:
    """Give the ends of the scale that numeric labels suggest, or None if they are words."""
    try:
        numbers = [float(label) for label in labels]
    except ValueError:
        return None
    low, high = min(numbers, default=0), max(numbers, default=0)
    if low < 0:
        return -max(-low, high), max(-low, high)
    return (1, 5) if low >= 1 and 4 <= high <= 5 else (low, high)


def polarity_of(key: str, span: Span | None) -> int:
    """The side, from -1 to 1, of a canonical label: a number within this span, or else one of the usual words."""
    above = float(key) - sum(span) / 2 if span else _WORDS.get(key, 0)
    return (above > 0) - (above < 0)


@dataclass(frozen=True)
class Scale:
    """The labels of 2 to 11 ordered classes. A class's rank is its place among them, from 0."""

    values: tuple[Any, ...]
    """Lowest first; all int, all float or all str."""

    def __post_init__(self) -> None:
        values = tuple(self.values)
        object.__setattr__(self, "values", values)
        if not 2 <= len(values) <= MAX_CLASSES:
            raise InputError(f"A scale needs 2 to {MAX_CLASSES} labels, and this has {len(values)}: {_listed(values)}.")
        if len({canonical(value) for value in values} - {None}) < len(values):
            raise InputError(f"The scale {_listed(values)} has an empty or repeated label. Name each class once.")

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Scale":
        """Make a scale from labels, lowest first, in the one type that holds them all."""
        values = list(values)
        if any(_number(str(value).strip()) is None or not re.search(r"\d$", str(value).strip()) for value in values):
            return cls(tuple(str(value).strip() for value in values))
        numbers = [float(value) for value in values]
        return cls(tuple(map(int, numbers) if all(number.is_integer() for number in numbers) else numbers))

    def __len__(self) -> int:
        return len(self.values)

    def rank_of(self, label: object) -> int | None:
        """Give the place of a label in any spelling, from 0, or None if it is off the scale."""
        key = canonical(label)
        if key in self._ranks or key not in _WORDS:
            return self._ranks.get(key)
        synonyms = [rank for own, rank in self._ranks.items() if _WORDS.get(own or "") == _WORDS[key]]
        return synonyms[0] if len(synonyms) == 1 else None

    def verdict_of(self, label: object) -> int | None:
        """As `rank_of`, for a teacher's label, which may also call a post irrelevant."""
        rank = self.rank_of(label)
        return IRRELEVANT_RANK if rank is None and canonical(label) in _IRRELEVANT else rank

    def spelling_of(self, verdict: int) -> str:
        """What `verdict_of` gave, as labels are stored."""
        return IRRELEVANT if verdict == IRRELEVANT_RANK else str(self.values[verdict])

    def has_classes_of(self, other: "Scale") -> bool:
        """Whether each rank means the same on both, as it does when 1, 2, 3 is renumbered as 0, 1, 2."""
        moved = (
            isinstance(label, str) and self.rank_of(label) not in (rank, None)
            for rank, label in enumerate(other.values)
        )
        return len(self) == len(other) and not any(moved)

    @property
    def arrow_type(self) -> "pa.DataType":
        """The type of a `label` column on this scale, which is int64, double or string."""
        import pyarrow as pa

        return {int: pa.int64(), float: pa.float64()}.get(type(self.values[0]), pa.string())

    @cached_property
    def _ranks(self) -> dict[str | None, int]:
        return {canonical(value): rank for rank, value in enumerate(self.values)}


def usual_spellings(counts: LabelCounts) -> dict[str, str]:
    """Map each canonical label to its most frequent spelling, in lower case where the labels mix styles."""
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label.swapcase())):
        if key := canonical(label):
            spellings.setdefault(key, key if _number(key) is not None else label.strip())
    styles = {(word.islower(), word.isupper()) for key, word in spellings.items() if key in _WORDS}
    return spellings if len(styles) < 2 else {key: word.lower() for key, word in spellings.items()}


def infer_scale(sources: Mapping[tuple[str, str], LabelCounts]) -> Scale:
    """Infer the scale from the labels counted per (file, collection). Rare ones, such as typing slips, stay off it."""
    spelled: Counter[str] = Counter()
    groups: dict[tuple[str, str], Counter[str]] = {}
    for source, counts in sorted(sources.items()):
        spelled.update(counts)
        for label, count in counts.items():
            if (key := canonical(label)) and has_known_order(key):
                groups.setdefault(source, Counter())[key] += count
    if not groups:
        raise InputError(f"The source labels ({_listed(sorted(spelled))}) have no known order. {_ADVICE}")
    pooled = sum(groups.values(), Counter())
    common = set().union(*map(_common, [pooled, *groups.values()])) or set(pooled)
    words = common & set(_WORDS)
    if words and words != common:
        held = {source: set(counts) & common for source, counts in groups.items()}
        raise _disagreement(
            held, max(held, key=lambda s: len(held[s] & words)), max(held, key=lambda s: len(held[s] - words))
        )
    values = _ordered_words(pooled, usual_spellings(spelled)) if words else _ordered_numbers(groups, pooled, common)
    if len(values) < 2:
        raise InputError(
            f"The sources ({_listed(sorted({file for file, _ in groups}))}) hold only one class, {values[0]}, so "
            "there is nothing to learn. Add posts of another class, or check the label column and input.scale."
        )
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"The sources ({_listed(sorted({file for file, _ in groups}))}) hold {len(values)} different labels "
            f"({_listed(values)}), and a scale has at most {MAX_CLASSES}. Check the label column, or join classes "
            "with a label_map."
        )
    return Scale.of(values)


def _common(counts: Counter[str]) -> set[str]:
    """Labels too frequent to be slips."""
    total = counts.total()
    return {key for key, count in counts.items() if count > max(1, total / 100) or count > total / 5}


def _ordered_words(pooled: Counter[str], spellings: dict[str, str]) -> list[Any]:
    by_level: dict[int, str] = {}
    for key in sorted(set(pooled) & set(_WORDS), key=lambda key: (-pooled[key], key)):
        by_level.setdefault(_WORDS[key], spellings[key])
    return [by_level[level] for level in sorted(by_level)]


def _ordered_numbers(groups: dict[tuple[str, str], Counter[str]], pooled: Counter[str], common: set[str]) -> list[Any]:
    numbers = {float(key): key for key in pooled if key not in _WORDS}
    usual = {float(key) for key in common}
    # Ratings of 10, 20 and so on are stars in another unit.
    unit = (math.gcd(*map(int, usual)) if all(number.is_integer() for number in usual) else 1) or 1
    in_units = _without_outliers({number / unit for number in usual}, {number / unit for number in numbers})
    kept = _without_outliers(usual, set(numbers)) | {number for number in numbers if number / unit in in_units}
    by_source = {source: {n for n in kept if numbers[n] in counts} for source, counts in groups.items()}
    _require_agreement({source: held for source, held in by_source.items() if held})
    return [numbers[number] for number in sorted(kept)]


def _without_outliers(common: set[float], numbers: set[float]) -> set[float]:
    """A rare number belongs to the scale if it fills a gap between the common ones, or continues their run."""
    if len(common) < 2 or len(common) < len(numbers) / 4:
        return numbers
    low, high = min(common), max(common)
    step = min(1, *(above - below for below, above in pairwise(sorted(common))))
    on_grid = {n for n in numbers if math.isclose((n - low) / step, round((n - low) / step), abs_tol=1e-6)}
    if (low, high) != (1, 5):
        # The far end of the stars, or the mirror image of a signed scale, may be rare without its neighbours.
        if low >= 1 and high <= 5:
            low, high = 1, 5
        elif high <= 3 and low >= -3:
            low, high = min(low, -high), max(high, -low)
        for number in sorted(on_grid, key=lambda n: abs(n - (low + high) / 2)):
            if low - 1.01 * step <= number <= high + 1.01 * step:
                low, high = min(low, number), max(high, number)
    return common | {number for number in on_grid if low <= number <= high}


def _require_agreement(held: dict[tuple[str, str], set[float]]) -> None:
    """Sources that lack a class are fine; those that give one number different meanings are not."""
    union = set().union(*held.values())
    if min(union) >= 0 or max(union) + min(union) < 3:
        # A file for each class is common, and says little about the scale.
        held = {source: numbers for source, numbers in held.items() if len(numbers) > 1}
        union = set().union(*held.values())
    if not held:
        return
    low, high = min(union), max(union)
    lowest, highest = (next(source for source in held if end in held[source]) for end in (low, high))
    files: dict[str, set[float]] = {}
    for (file, _), numbers in held.items():
        files.setdefault(file, set()).update(numbers)
    if union == {-1, 0, 1} and not any({-1, 0} <= numbers for numbers in held.values()):
        raise _disagreement(held, lowest, next(source for source in held if 0 in held[source]))
    if any({low, high} <= numbers for numbers in held.values()) or low == -high or low >= 1:
        return
    # One file's small collections often miss an end of the scale, so there only a stark contrast counts.
    if not any({low, high} <= numbers for numbers in files.values()) or (low <= 0 and high - abs(low) >= 3):
        raise _disagreement(held, lowest, highest)


def require_one_range(scale: Scale, files: Mapping[tuple[str, str], LabelCounts]) -> None:
    """Refuse an input or a file whose numbers are a narrower scale. Labels are counted per (input, file)."""
    inputs: dict[str, dict[str, LabelCounts]] = {}
    for (name, path), counts in sorted(files.items()):
        inputs.setdefault(name, {})[path] = counts
    by_input = ((os.path.commonprefix(list(own)), own) for own in inputs.values())  # noqa: RUF071
    whole = [(start if start in own else f"{start}*", one) for start, own in by_input for one in own.values()]
    tables = [(_WITHIN_TABLE.sub("", path), counts) for (_, path), counts in sorted(files.items())]
    for sources in (whole, tables):
        for narrow, own, wide, others in nested_ranges(scale, sources):
            stretch = (others[-1] - others[0]) / (own[-1] - own[0])
            digits = None if isinstance(own[0], int) else 2
            label_map = ", ".join(f'"{one}" = {round(others[0] + (one - own[0]) * stretch, digits)}' for one in own)
            raise InputError(
                f"The sources' labels disagree: {narrow} has {_listed(own)}, while {wide} has {_listed(others)}, so "
                f"one number would have two meanings. Give {narrow} a [[sources]] entry of its own with label_map = "
                f"{{ {label_map} }}, or let `tollspark init` write one. If it only lacks the other classes, say so "
                f"with --set 'input.scale={list(scale.values)}'."
            )


def nested_ranges(
    scale: Scale, sources: Iterable[tuple[str, LabelCounts]]
) -> Iterator[tuple[str, list[Any], str, list[Any]]]:
    """Each source that is too large to lack an end of another's range by chance, then that other, with their labels.

    Counts under one name are one source.
    """
    if isinstance(scale.values[0], str):
        return
    held: dict[str, Counter[Any]] = {}
    for name, counts in sources:
        for label, count in counts.items():
            if (rank := scale.rank_of(label)) is not None:
                held.setdefault(name, Counter())[scale.values[rank]] += count
    ranges: dict[tuple[Any, Any], list[str]] = {}
    for name, numbers in held.items():
        ranges.setdefault((min(numbers), max(numbers)), []).append(name)
    for (low, high), names in ranges.items():
        # Files may share out the classes, as 1 and 2 in one and 4 and 5 in the next.
        reach = [low, high, *(end for ends in ranges if ends[1] < low or ends[0] > high for end in ends)]
        around = [ends for ends in ranges if ends[0] <= low < high <= ends[1]]
        wider = [name for ends in around if ends[0] < min(reach) or ends[1] > max(reach) for name in ranges[ends]]
        if not wider:
            continue
        pooled = sum((held[name] for name in wider), Counter())
        share = sum(count for number, count in pooled.items() if not low <= number <= high) / pooled.total()
        wide = max(wider, key=lambda name: (max(held[name]) - min(held[name]), held[name].total()))
        for name in names:
            if (1 - share * share / (share + _RARE_SHARE)) ** held[name].total() < _LEAST_CHANCE:
                yield name, sorted(held[name]), wide, sorted(held[wide])


def _disagreement(held: Mapping[tuple[str, str], set[Any]], *sources: tuple[str, str]) -> InputError:
    parts = [
        f"{file} (collection {collection}) has {_listed(map(canonical, sorted(held[file, collection], key=_by_value)))}"
        for file, collection in dict.fromkeys(sources)
    ]
    return InputError(f"The sources' labels disagree: {', while '.join(parts)}. {_ADVICE}")


def _by_value(label: Any) -> tuple[float, str]:
    try:
        return float(label), ""
    except ValueError:
        return 0, label


def _listed(values: Iterable[Any]) -> str:
    return some(map(str, values), 12)


STARTER_SCALE = Scale(("negative", "neutral", "positive"))


def starter_scale(configured: tuple | None) -> Scale:
    """The scale of a run without sources: `input.scale`, if the starter set's labels fit it."""
    if configured and len(configured) > len(STARTER_SCALE):
        raise InputError(
            f"input.scale has {len(configured)} labels, but without sources only negative, neutral and positive can be "
            "learned. Give labelled posts on your scale as --sources, or remove input.scale."
        )
    return Scale.of(configured) if configured else STARTER_SCALE
