"""Cleaning a column of texts, ids, languages or repost marks. Clean posts cost no Python work of their own."""

import ast
import html
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable
from html.entities import html5
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.decoding import without_bad_bytes
from tollspark.inputs.batches import as_string
from tollspark.text.strings import as_arrow, buffers_of

NO_TEXT = pa.scalar(None, pa.string())


# Only with the semicolon: `&copy=1` in a link is no entity.
_ENTITY = r"&(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});"
_USUAL_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&amp;": "&"}
# UTF-8 that was once read as Windows-1252 or Latin-1: a lead byte, then a continuation byte.
_CONTINUED = "[\u0080-¿ŒœŠšŸŽžƒˆ˜–—‘’‚“”„†‡•…‰‹›€™]"
FIRST_MOJIBAKE = f"[Â-ßâãïð]{_CONTINUED}"
"""All that earlier releases mended. The ids that they derived depend on it."""
_MOJIBAKE = f"{FIRST_MOJIBAKE}|[à-î]{_CONTINUED}{{2}}"
_NOTHING = r"^(?i:|nan|null|none|n/?a|<na>|#n/a|\\n)$"
_RUINED_ID = r"^(-?\d[.,]\d+[eE]\+?\d\d|\d[eE]\+\d\d|\d{16,}[.,]0+)$"
_DRESSED_ID = r"""^(?:="([^"]*)"|'(\d+)|(\d{1,15})[.,]0+)$"""
_BYTES = r"""(?s)^b('.*'|".*")$"""
_TAG = r"</?[A-Za-z][^<>]*>"
_MARKUP = r"(?i)<br ?/?>|</(a|b|i|p|s|em|div|span|strong)>"
# What a platform sends, and a person who writes about HTML would not.
_SURE_MARKUP = r"(?i)<br ?/>|\S<br>|<br>\S|<a href=[^<>]+>[^<>]*</a>|^<(p|div)( [^<>]*)?>"
_WITHDRAWN = pa.array(["[deleted]", "[removed]", "[ Removed by Reddit ]", "[deleted by user]"])
_LEFT_EMPTY = pa.array([*_WITHDRAWN.to_pylist(), "No Negative", "No Positive"])
_LANGUAGES = {
    "english": "en", "spanish": "es", "french": "fr", "german": "de", "portuguese": "pt", "italian": "it",
    "dutch": "nl", "japanese": "ja", "chinese": "zh", "russian": "ru", "arabic": "ar", "eng": "en",
}  # fmt: skip
_NO = {"", "false", "f", "no", "n", "0", "0.0", "nan", "null", "none", "na", "n/a"}


def as_mask(flags: pa.Array) -> np.ndarray:
    """Turn Arrow booleans into a NumPy mask of shape (n,), in which null is False."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def fits(strings: pa.Array, pattern: str) -> np.ndarray:
    """Mark, with shape (n,), the strings in which an RE2 pattern is found."""
    return as_mask(pc.match_substring_regex(strings, pattern))


def fits_with(strings: pa.Array, pattern: str, marks: bytes) -> np.ndarray:
    """As `fits`, for a pattern that always holds one of these bytes. Finding them takes a tenth of RE2's time."""
    data, starts = buffers_of(as_arrow(strings))
    data, found = data[starts[0] : starts[-1]], np.zeros(len(strings), bool)
    for mark in marks:
        found[np.searchsorted(starts, starts[0] + np.flatnonzero(data == mark), side="right") - 1] = True
    if found.any():
        found[found] = fits(strings.filter(found), pattern)
    return found


def as_strings(values: pa.Array, repairs: Counter[str] | None = None) -> pa.Array:
    """Give any column as valid UTF-8, counting mended values in `repairs`. Whole numbers keep every digit."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_strings(values.dictionary_decode(), repairs)
    if pa.types.is_floating(kind):
        exact = 2.0**53 if kind == pa.float64() else 2.0**24
        numbers = values.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), exact))
        digits = pc.if_else(whole, numbers, 0.0).cast(pa.int64()).cast(pa.string())
        large = pc.and_(pc.is_finite(numbers), pc.greater_equal(pc.abs(numbers), exact))
        spelled = changed(values.cast(pa.string()), as_mask(large), lambda text: f"{float(text):.16E}")
        return pc.if_else(pc.is_nan(numbers), NO_TEXT, pc.if_else(whole, digits, spelled))
    try:
        strings = values.cast(pa.string())
        strings.validate(full=True)
        return strings
    except pa.ArrowNotImplementedError:
        return pa.array([None if value is None else as_string(value) for value in values.to_pylist()], pa.string())
    except pa.ArrowInvalid:
        texts = [
            raw if raw is None else raw.decode("utf-8", "surrogateescape")
            for raw in values.cast(pa.binary()).to_pylist()
        ]
        mended = [text and without_bad_bytes(text) for text in texts]
        if repairs is not None:
            repairs["bad_bytes"] += sum(new != old for new, old in zip(mended, texts, strict=True))
        return pa.array(mended, pa.string())


def changed(strings: pa.Array, rows: np.ndarray, change: Callable[[str], str | None]) -> pa.Array:
    """Apply a Python function to only those strings that the mask `rows`, of shape (n,), marks."""
    if not rows.any():
        return strings
    new = pa.array([change(text) for text in strings.filter(rows).to_pylist()], pa.string())
    return pc.replace_with_mask(strings, pa.array(rows), new)


def distinct(strings: pa.Array) -> tuple[list[Any], np.ndarray]:
    """Give the different values, None among them, and each row's place in that list, with shape (n,)."""
    encoded = strings.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def by_value(strings: pa.Array, function: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """Apply a Python function once to each different value."""
    values, places = distinct(strings)
    return pa.array([function(value) for value in values], kind).take(places)


def _decode_entities(text: str) -> str:
    def decoded(entity: re.Match[str]) -> str:
        return html.unescape(entity[0]) if entity[1][0] == "#" else html5.get(entity[1] + ";", entity[0])

    return re.sub(_ENTITY, decoded, text)


def _without_entities(texts: pa.Array) -> pa.Array:
    """Texts that hold only the entities which platforms write are decoded a column at a time."""
    plain = texts
    for entity, character in _USUAL_ENTITIES.items():
        plain = pc.replace_substring(plain, entity, character)
    others = fits(plain, _ENTITY)
    return pc.if_else(others, changed(texts, others, _decode_entities), plain)


def _undo_mojibake(text: str) -> str:
    import ftfy

    return ftfy.fix_encoding(text)


def without_markup(text: str) -> str:
    """Turn HTML into lines of text. Entities stay: they are decoded later, with every other format's."""
    lines = re.sub(r"</p>\s*<p[^>]*>", "\n\n", re.sub(r"(?i)<br\s*/?>", "\n", text))
    return re.sub(_TAG, "", lines)


def _from_bytes_literal(text: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # About unknown escapes.
            value = ast.literal_eval(text)
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return text
    return value.decode(errors="replace") if isinstance(value, bytes) else text


def plain_texts(texts: pa.Array, is_html: bool | None, repairs: Counter[str]) -> pa.Array:
    """Read Python's `b'...'` strings and remove markup. `texts` itself is returned if none has either."""
    markup = _MARKUP if is_html else _SURE_MARKUP
    if (rows := as_mask(pc.starts_with(texts, "b")).copy()).any():
        rows[rows] = fits(texts.filter(rows), _BYTES)
        texts = changed(texts, rows, _from_bytes_literal)
        repairs["bytes_literal"] += int(rows.sum())
    if is_html is not False:
        rows = fits_with(texts, markup, b"<")
        texts = changed(texts, rows, without_markup)
        repairs["markup"] += int(rows.sum())
    return texts


def is_withdrawn(texts: pa.Array) -> np.ndarray:
    """Mark, with shape (n,), the texts that only say that the post was deleted."""
    return as_mask(pc.is_in(texts, _WITHDRAWN))


def with_titles(titles: pa.Array, bodies: pa.Array) -> pa.Array:
    """Put each title before its body. Where one of them is blank or withdrawn, the other stands alone."""
    no_title, no_body = (is_blank(part) | as_mask(pc.is_in(part, _LEFT_EMPTY)) for part in (titles, bodies))
    no_title |= as_mask(pc.equal(titles, "Comment"))  # How tables of both submissions and comments mark the latter.
    both = pc.binary_join_element_wise(titles, bodies, "\n\n")
    return pc.if_else(no_title, bodies, pc.if_else(no_body | as_mask(pc.equal(titles, bodies)), titles, both))


def unquoted(ids: pa.Array) -> pa.Array:
    """Remove the quotes that some tools put round each id. `ids` itself is returned if none has them."""
    quoted = pc.starts_with(ids, '"').true_count
    return pc.replace_substring_regex(ids, r'^"+([^"]*)"+$', r"\1") if quoted else ids


def repair_texts(texts: pa.Array, repairs: Counter[str], mojibake: str = _MOJIBAKE) -> pa.Array:
    """Mend wrong decodings, and decode HTML entities once. Other texts are never looked at one by one."""
    suspect = fits_with(texts, f"{_ENTITY}|{mojibake}", b"&\xc3")  # In UTF-8, each of those leads starts with C3.
    if not suspect.any():
        return texts
    some = texts.filter(suspect)
    mended = changed(some, fits(some, mojibake), _undo_mojibake)
    decoded = _without_entities(mended)
    for name, before, after in ("mojibake", some, mended), ("html_entities", mended, decoded):
        repairs[name] += int(as_mask(pc.not_equal(before, after)).sum())
    return pc.replace_with_mask(texts, pa.array(suspect), decoded)


def cut_texts(texts: pa.Array, limit: int, repairs: Counter[str]) -> pa.Array:
    """Cut texts to `limit` characters, and count in `repairs` those that were longer."""
    if not as_mask(pc.greater(pc.binary_length(texts), limit)).any():
        return texts
    repairs["text_truncated"] += int(as_mask(pc.greater(pc.utf8_length(texts), limit)).sum())
    return pc.utf8_slice_codeunits(texts, 0, limit)


def is_blank(texts: pa.Array) -> np.ndarray:
    """Mark, with shape (n,), the texts that are null or hold only spaces and invisible characters."""
    return ~fits(texts, r"[^\s\p{Z}\x{feff}\x{200b}\x00]")


def _digits_if_intact(text: str) -> str:
    """A long id with `.0` is intact if no float or spreadsheet could have produced its digits."""
    digits = text.rstrip("0")[:-1]
    return text if digits.endswith("00") or int(float(digits)) == int(digits) else digits


def clean_ids(ids: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Give the ids as the file means them, and a mask, shape (n,), of those that a spreadsheet or float ruined."""
    ids = pc.utf8_trim_whitespace(ids)
    odd = fits(ids, f"{_NOTHING}|{_DRESSED_ID}|{_RUINED_ID}")
    if not odd.any():
        return ids, odd
    # People write ="123" or '123 to protect an id from a spreadsheet.
    bare = pc.replace_substring_regex(ids, _DRESSED_ID, r"\1\2\3")
    bare = changed(bare, fits(bare, r"^\d{16,30}[.,]0+$"), _digits_if_intact)
    return pc.if_else(fits(bare, _NOTHING), NO_TEXT, bare), fits(bare, _RUINED_ID)


def language_code(text: str | None) -> str | None:
    """Give a language as its bare code, such as `en` for en-GB, EN or English, or None if there is none."""
    found = re.search(r"[a-z]{2,}", unicodedata.normalize("NFKC", text or "").lower())
    return None if found is None or found[0] in ("nan", "null", "none") else _LANGUAGES.get(found[0], found[0])


def repost_marks(marks: pa.Array, texts: pa.Array) -> pa.Array:
    """Mark the posts whose repost column says anything but no, or whose text starts with `RT @`."""
    marked = by_value(marks, lambda mark: (mark or "").strip().lower() not in _NO, pa.bool_())
    return pc.or_(marked, pc.starts_with(texts, "RT @").fill_null(False))


def parse_counts(cells: pa.Array, repairs: Counter[str]) -> pa.Array:
    """Read numbers of people, also as `1,200` or `1.2K`. Any other value is null, and is counted in `repairs`."""
    is_plain = pc.and_(pc.ascii_is_decimal(cells), pc.less(pc.binary_length(cells), 18))
    others = pc.if_else(is_plain, NO_TEXT, cells)
    spelled = by_value(others, _count, pa.int64())
    repairs["unreadable_reach"] += int((as_mask(spelled.is_null()) & ~is_blank(others) & ~fits(others, _NOTHING)).sum())
    return pc.coalesce(pc.if_else(is_plain, cells, NO_TEXT).cast(pa.int64()), spelled)


def _count(cell: str | None) -> int | None:
    digits = (cell or "").strip().lower()
    digits = re.sub(r"\D", "", digits) if re.fullmatch(r"[1-9]\d{0,2}([\s,.']\d{2,3})*[\s,.']\d{3}", digits) else digits
    found = re.fullmatch(r"(\d{1,12}(?:[.,]\d+)?(?:e\+?0?\d)?) ?([kmb]?)", digits, re.ASCII)
    return found and min(round(float(found[1].replace(",", ".")) * 1000 ** " kmb".find(found[2])), 2**62)


def as_origins(cells: pa.Array, are_links: bool) -> pa.Array:
    """Keep the web addresses, or else the names, and no JSON object. Reddit's links lack their site."""
    if not are_links:
        return pc.if_else(pc.or_(pc.starts_with(cells, "{"), pc.greater(pc.binary_length(cells), 200)), NO_TEXT, cells)
    cells = changed(cells, as_mask(pc.starts_with(cells, "/r/")), "https://www.reddit.com".__add__)
    return pc.if_else(pc.starts_with(cells, "http"), cells, NO_TEXT)
