"""Times in the spellings that people and tools use, as microseconds since 1970 in UTC."""

import functools
import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from tollspark.inputs.fields import NO_TEXT, as_mask, as_strings, by_value, changed, fits

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_FIRST, _LAST = -62_135_510_400_000_000, 253_402_214_400_000_000
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_X = r"^\w{3} \w{3} \d\d \d\d:\d\d:\d\d [+-]\d{4} \d{4}$"
_SHORT_DATE = r"(?:^|[\s,])(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d{4}|\d\d)(?:$|[\sT,])"
_ZONE_HOURS = {
    "UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "JST": 9,
    "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip
"""Names such as CST, IST and BST each stand for several zones, so only `time_zone` or an offset settles them."""
_FURTHER_ZONES = {
    "BRT": -3, "ART": -3, "CLT": -4, "COT": -5, "PET": -5, "HST": -10, "AKST": -9, "AKDT": -8, "WET": 0, "WEST": 1,
    "WAT": 1, "EET": 2, "CAT": 2, "SAST": 2, "EEST": 3, "EAT": 3, "MSK": 3, "TRT": 3, "PKT": 5, "NPT": 5.75, "WIB": 7,
    "ICT": 7, "WITA": 8, "SGT": 8, "MYT": 8, "HKT": 8, "PHT": 8, "AWST": 8, "WIT": 9, "KST": 9, "ACST": 9.5,
    "AEST": 10, "ACDT": 10.5, "AEDT": 11, "NZST": 12, "NZDT": 13,
}  # fmt: skip
_LANGUAGES = "en fr es pt de it nl id tr pl ru uk cs sv da nb fi ro hu el ar he hi th vi ja zh ko"
_WITH_CLOCK = (
    r"^(?P<before>.*?[^\d:+-]|)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d{1,6})?))?(?P<after>[^\d:.,].*|)$"
)
_LONG_ZONE, _SOME_ZONE = r"(?:[A-Z][\w.]* )+(?:Standard|Daylight|Summer) Time$", "LOCAL"
_PLACE = r"[A-Z][a-z]+(/[A-Z][A-Za-z_-]+)+$"
_HOURS = r"[+-](0?\d|1[0-4])(:?(00|30|45))?"

CLOCK = r"^\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AaPp]\.?[Mm]\.?)?( ?[A-Z]{1,5}| ?[+-]\d\d:?\d\d)?$"
OFFSET = rf"^((UTC|GMT)? ?{_HOURS}$|[A-Z]{{1,3}}T$|UTC$|{_PLACE})"


class AmbiguousDate(Exception):
    """A date such as 01/02/2026, with nothing to tell which number is the day."""


def micros_of(moment: datetime) -> int:
    """Give the microseconds from 1970 to a time that has a zone."""
    return (moment - _EPOCH) // timedelta(microseconds=1)


def _order(first: int, mark: str, second: int) -> bool | None:
    """True if the day must come first, False if the month must."""
    if first > 12 or second > 12:
        return first > 12
    return True if mark == "." else None


def date_orders(values: pa.Array) -> set[bool | None]:
    """Give what a column says of its dates: True for day first, False for month first, None for either."""
    found = pc.extract_regex(as_strings(values), _SHORT_DATE).drop_null()
    dates = pa.Table.from_struct_array(found).group_by(["first", "mark", "second"], use_threads=False).aggregate([])
    numbers = [(int(date["first"]), date["mark"], int(date["second"])) for date in dates.to_pylist()]
    return {_order(*date) for date in numbers if date[0] != date[2] and min(date[0], date[2]) <= 12}


def _from_number(text: str) -> datetime | None:
    if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{6})?", text):
        return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
    number = float(text.replace(",", "."))
    if 20_000 <= number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    if number < 1e8:
        return None
    # Seconds, milli-, micro- or nanoseconds: only one of them gives a time between 1973 and 5138.
    per_second = 1000 ** int((math.log10(number) - 8) // 3)
    micros = int(text) * 1_000_000 // per_second if text.isdigit() else round(number * 1_000_000 / per_second)
    return _EPOCH + timedelta(microseconds=micros)


def _from_words(text: str, zone: str | None, day_first: bool | None) -> datetime | None:
    order = False
    if short := re.search(_SHORT_DATE, text):
        first, second = int(short["first"]), int(short["second"])
        if day_first is None and first != second and _order(first, short["mark"], second) is None:
            raise AmbiguousDate(text)
        order = bool(_order(first, short["mark"], second)) if day_first is None else day_first
    # The parser reads GMT+1 as POSIX does, as an hour behind; people mean an hour ahead.
    text = re.sub(r"(GMT|UTC) ?(?=[+-]\d)|(?<=\d) \([A-Za-z ]+\)$", "", text)
    if place := re.search(_PLACE, text):
        text, zone = text[: place.start()], place[0]
    unsure = []

    def offset_of(name: str | None, offset: int | None) -> int | None:
        if offset is None and name is not None and name not in _ZONE_HOURS:
            unsure.append(name)
        return _ZONE_HOURS[name] * 3600 if offset is None and name in _ZONE_HOURS else offset

    text = re.sub(f"(?![AP]M ){_LONG_ZONE}", _SOME_ZONE, text) if text.endswith("Time") else text
    moment = parser.parse(text, default=datetime(4, 1, 1), dayfirst=order, tzinfos=offset_of)
    if zone and not moment.tzinfo:
        moment = moment.replace(tzinfo=ZoneInfo(zone))
    is_settled = not unsure or (zone and unsure[0] in (_SOME_ZONE, moment.tzname()))
    return moment if moment.year != 4 and is_settled else None


def _offset(hours: float) -> str:
    return f"{'-' if hours < 0 else '+'}{int(abs(hours)):02}{round(abs(hours) % 1 * 60):02}"


@functools.cache
def _dates_in_words(day_first: bool | None) -> Any:
    from dateparser.date import DateDataParser

    settings: Any = {"PARSERS": ["absolute-time"], "REQUIRE_PARTS": ["day", "month", "year"]}
    order = {} if day_first is None else {"DATE_ORDER": "DMY" if day_first else "MDY"}
    return DateDataParser(_LANGUAGES.split(), settings=settings | order)


def _from_any_words(text: str, zone: str | None, day_first: bool | None) -> datetime | None:
    """In other languages, after words such as "Reviewed on", and in the further zones."""
    text = re.sub(r" [@·•|–] |(?<=[+-]\d{4}) [A-Z]+$", " ", text).strip()
    named = re.search(r"(?<= )(?![AP]M$)[A-Z]{2,5}$|(?<=:\d\d) ?[+-]\d\d:?\d\d$|$", text)
    assert named
    text, ending = text[: named.start()], _offset(_FURTHER_ZONES[named[0]]) if named[0] in _FURTHER_ZONES else named[0]
    bare = re.sub(r"(?i) (à|às|a las|um|om|alle|pukul|uhr|kl\.?)(?!\w)", "", text)
    for spelling in dict.fromkeys([text, bare, re.sub(r"^\D*?(?=(\w+\.? )?\d)", "", text), re.sub(r"^\D*", "", text)]):
        with suppress(ValueError):
            if re.search(r"\d\D+\d+\D+\d|[A-Za-z]{3}", spelling) and (
                found := _from_words(f"{spelling} {ending}".strip(), zone, day_first)
            ):
                return found
        # Where the month is a number, only the plain reading asks whether the day comes first.
        is_worded = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", spelling) and not re.search(_SHORT_DATE, spelling)
        if is_worded and (moment := _dates_in_words(day_first).get_date_data(spelling).date_obj):
            return _from_words(f"{moment.isoformat()} {ending}".strip(), zone, day_first)
    return None


def is_time(text: str) -> bool:
    """Say whether a cell holds a date or a time of this century, in any spelling."""
    if re.fullmatch(r"[\d.]+", text) and text.count(".") < 2:
        return bool(re.fullmatch(r"1\d{9}(\d{3})*(\.\d+)?", text))
    return parse_time(re.sub(r"(?<=\d) [A-Z][A-Za-z ]+$", "", text), None, True, True) is not None


def _offset_then(pair: str | None) -> str | None:
    """From a time's zone name, `|` and an offset. Some tools give the offset of the day of scraping, an hour apart."""
    name, _, offset = (pair or "").rpartition("|")
    short = "".join(re.findall(r"\b[A-Z]", name)) if " " in name else name
    hours = (_ZONE_HOURS | _FURTHER_ZONES | {"CST": -6, "BST": 1}).get(short)
    given = re.fullmatch(r"([+-]\d\d):?00", offset)
    return _offset(hours) if given and hours is not None and abs(hours - int(given[1])) == 1 else offset or None


def completed(times: pa.Array, clocks: pa.Array, offsets: pa.Array) -> pa.Array:
    """Add to each date its time of day, and to each time its offset, where it has none and those columns do."""
    if clocks.null_count < len(clocks):
        dates = pc.replace_substring_regex(times, r"[T ]00:00(:00(\.0+)?)?$", "")
        dates = changed(dates, fits(dates, r"^[2-7]\d{4}$"), lambda serial: f"{_from_number(serial):%Y-%m-%d}")
        lacking = fits(clocks, CLOCK) & fits(dates, r"^[^:]*[-/. ][^:]*[-/. ][^:]*$")
        times = pc.if_else(lacking, pc.binary_join_element_wise(dates, clocks, " "), times)
    if offsets.null_count < len(offsets):
        lacking = fits(offsets, OFFSET) & fits(times, r"\d:\d\d") & ~fits(times, r":.*(Z$|UTC|GMT|[+-]\d\d)")
        offsets = by_value(
            pc.binary_join_element_wise(pc.replace_substring_regex(times, r"^.*\d( [AP]M\b)? ?", ""), offsets, "|"),
            _offset_then,
            pa.string(),
        )
        local = pc.replace_substring_regex(times, r"(:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) [A-Z][A-Za-z. ]{2,}$", r"\1")
        # Without a space, the usual spelling stays one that is parsed as a whole column.
        spaced = pc.replace_substring_regex(offsets, r"^([A-Z])", r" \1")
        times = pc.if_else(lacking, pc.binary_join_element_wise(local, spaced, ""), times)
    return times


@functools.lru_cache(1 << 16)
def parse_time(text: str | None, zone: str | None, day_first: bool | None, loosely: bool = False) -> int | None:
    """Give one time as microseconds, or None if it is no time. `zone` serves where it names none.

    Only `loosely` does it read more than plain English and the commonest zones.
    """
    text = " ".join((text or "").split())
    if not text or len(text) > 80:
        return None
    with suppress(ValueError, ArithmeticError, KeyError):
        is_number = re.fullmatch(r"\d+([.,]\d+)?([eE]\+?\d\d)?", text)
        moment = _from_number(text) if is_number else _from_words(text, zone, day_first)
        if moment:
            return micros_of(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone or "UTC")))
    with suppress(ValueError, ArithmeticError, KeyError):
        if loosely and re.search(r"[^\d\s.,:/+-]", text) and (moment := _from_any_words(text, zone, day_first)):
            return micros_of(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone or "UTC")))
    return None


def _from_timestamps(values: pa.Array, zone: str | None) -> pa.Array:
    known = getattr(values.type, "tz", None)
    values = values.cast(pa.timestamp("us", known), safe=False)
    if zone and not known:
        # In the hour that a clock change repeats or skips, take the offset from before it, as `datetime` does.
        early, late = (
            pc.assume_timezone(values, zone, ambiguous="earliest", nonexistent=way) for way in ("earliest", "latest")
        )
        skipped = pc.not_equal(early, late)
        offset = pc.subtract(pc.local_timestamp(early).cast(pa.int64()), early.cast(pa.int64()))
        return pc.if_else(skipped, pc.subtract(values.cast(pa.int64()), offset), early.cast(pa.int64()))
    return values.cast(pa.int64())


def parse_times(values: pa.Array, zone: str | None, day_first: bool | None) -> tuple[pa.Array, pa.Array]:
    """Give a column of times as int64 microseconds, and the same without those that can only be read loosely."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        both = (micros := _from_timestamps(values, zone)), micros
    else:
        both = _from_strings(as_strings(values), zone, day_first)
    every, plain = (pc.if_else(pc.and_(pc.greater(one, _FIRST), pc.less(one, _LAST)), one, None) for one in both)
    return every, plain


def _without_clocks(strings: pa.Array, zone: str | None, day_first: bool | None) -> tuple[pa.Array, pa.Array]:
    """Each time on a round hour, so that a day has few spellings to parse, and the microseconds that this takes off."""
    parts = pc.extract_regex(strings, _WITH_CLOCK)
    before, hour, minute, second, after = parts.flatten()
    hour, minute, second = (pc.utf8_lpad(one, 1, "0").cast(pa.float64()) for one in (hour, minute, second))
    # These hours stand apart where the time says AM or PM.
    round_hour = pc.if_else(pc.greater_equal(hour, 12), pc.min_element_wise(hour, 13), pc.min_element_wise(hour, 1))
    rounded = pc.binary_join_element_wise(before, round_hour.cast(pa.string()), ":00", after, "")

    def is_steady(text: str | None) -> bool:
        """No change of the clocks is near."""
        if not (text and zone and (micros := parse_time(text, zone, day_first, True))):
            return bool(text) and not re.search(_PLACE, str(text))
        near = (datetime.fromtimestamp(micros / 1e6 + hours * 3600, ZoneInfo(zone)) for hours in (-3, 14))
        return len({one.utcoffset() for one in near}) == 1 and not re.search(_PLACE, text)

    steady = by_value(rounded, is_steady, pa.bool_())
    seconds = pc.add(pc.multiply(pc.add(pc.multiply(pc.subtract(hour, round_hour), 60), minute), 60), second)
    return pc.if_else(steady, rounded, strings), pc.if_else(steady, pc.round(pc.multiply(seconds, 1e6)), 0).cast(
        pa.int64()
    )


def _from_strings(strings: pa.Array, zone: str | None, day_first: bool | None) -> tuple[pa.Array, pa.Array]:
    """The spellings that machines write are parsed as a whole."""
    micros = pa.nulls(len(strings), pa.int64())
    spellings = (
        (_ISO + r"(Z|[+-]\d\d:?\d\d))$", lambda some: some.cast(pa.timestamp("us", "UTC"))),
        (_ISO + ")?$", lambda some: some.cast(pa.timestamp("us"))),
        (_X, lambda some: pc.strptime(some, "%a %b %d %H:%M:%S %z %Y", "us")),
        (r"^1\d{9}$", lambda some: some.cast(pa.int64()).cast(pa.timestamp("s", "UTC"))),
        (r"^1\d{12}$", lambda some: some.cast(pa.int64()).cast(pa.timestamp("ms", "UTC"))),
    )
    for pattern, parse in spellings:
        if strings.null_count < len(strings) and (rows := fits(strings, pattern)).any():
            try:
                micros = pc.coalesce(micros, _from_timestamps(parse(pc.if_else(rows, strings, NO_TEXT)), zone))
            except pa.ArrowInvalid:
                continue  # Such as 30 February: these rows are parsed one by one.
            strings = pc.if_else(as_mask(micros.is_valid()), NO_TEXT, strings)
    if strings.null_count == len(strings):
        return micros, micros
    rounded, rest = _without_clocks(strings, zone, day_first)
    readings = (functools.partial(parse_time, zone=zone, day_first=day_first, loosely=way) for way in (True, False))
    every, plain = (pc.coalesce(micros, pc.add(by_value(rounded, read, pa.int64()), rest)) for read in readings)
    return every, plain
