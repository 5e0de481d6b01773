"""What a post is called: its `id` in a run, and the `post_key` that finds it again on another night.

Derived ids and keys are stored in users' folders, so they must never change by a byte.
"""

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.counts import IdKind
from tollspark.core.schemas import ROW_KEY, SHORT_ID
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.columns import FORMER
from tollspark.inputs.fields import (
    FIRST_MOJIBAKE,
    NO_TEXT,
    as_mask,
    as_strings,
    by_value,
    changed,
    clean_ids,
    cut_texts,
    fits,
    repair_texts,
)
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.times import AmbiguousDate, parse_times

EARLIER = "earlier:"
"""Marks a text or a time as the second release read it, from which that derived its ids."""
EARLIER_TIME_NAME = re.compile("date|time|created|published|posted|utc|at$|^ts$|^datum$|^fecha$|^column")
_SEPARATOR = "\x1f"
_ESCAPED = r"[\x00-\x08\x0b\x0c\x0e-\x1f]"
# Fewer ids than this show no spacing, so only a 0 or a 1 gives them away.
_MANY = 20
# A table without a size in bytes is taken to have at most so many rows.
_MOST_ROWS = 10**8


def is_short(post_id: str) -> bool:
    """Whether this id may name other posts in other collections or exports. The key of a row number may too."""
    return post_id.startswith(ROW_KEY) or bool(re.match(SHORT_ID, post_id))


def kind_of_ids(head: Iterable[str | None], n_bytes: int) -> IdKind | None:
    """Judge a file's ids by its first ones. Row numbers may be shuffled, and some rows may have been left out."""
    ids = [one.strip().removesuffix(".0") for one in head if one and one.strip()]
    if not ids or sum(map(is_short, ids)) <= len(ids) / 2:
        return None
    numbers = sorted({int(one) for one in ids if one.isascii() and one.isdigit() and is_short(one)})
    if len(numbers) > len(set(ids)) / 2 and numbers[len(numbers) // 2] <= (n_bytes or _MOST_ROWS):
        spacing = np.diff(numbers).mean() if len(numbers) >= _MANY else 0
        if numbers[0] <= 1 + 5 * spacing:
            return "row numbers"
    return "short"


def digests(*parts: pa.Array | pa.Scalar) -> pa.Array:
    """Twenty hex digits for each row of these columns, in which null counts as empty."""
    joined = pc.binary_join_element_wise(
        *(part.cast(pa.string()) for part in parts), _SEPARATOR, null_handling="replace"
    )
    return pa.array([hashlib.sha256(one).hexdigest()[:20] for one in joined.cast(pa.binary()).to_pylist()], pa.string())


def _derived(rows: np.ndarray, *parts: pa.Array) -> pa.Array:
    """An id made of these columns in the marked rows, and null in the others."""
    found = pa.nulls(len(rows), pa.string())
    if not rows.any():
        return found
    ids = pc.binary_join_element_wise("h", digests(*(part.filter(rows) for part in parts)), "")
    return pc.replace_with_mask(found, pa.array(rows), ids)


def identified(posts: Mapping[str, pa.Array], kind: IdKind | None) -> dict[str, pa.Array]:
    """Give the `id`, `former_id` and `post_key` of cleaned posts, and which are `bare`, with nothing but a text.

    `written_at` is the time as the file spells it, so that naming its zone later makes no new post.
    """
    nothing = pa.nulls(len(posts["id"]), pa.string())
    source, times, written, texts = (posts[name] for name in ("source_id", "created_at", "written_at", "text"))
    missing, origins = as_mask(posts["id"].is_null()), nothing
    if (missing.any() or kind == "row numbers") and posts.keys() & {"author", "url"}:
        parts = [posts.get(name, nothing) for name in ("author", "url")]
        origins = pc.binary_join_element_wise(*parts, _SEPARATOR, null_handling="replace")
        origins = pc.if_else(pc.equal(origins, _SEPARATOR), NO_TEXT, origins)
    placed, timed, legible = (as_mask(column.is_valid()) for column in (origins, times, written))

    def derived(rows: np.ndarray, moments: pa.Array, texts: pa.Array = texts) -> pa.Array:
        plain = _derived(rows & ~placed, source, moments, texts)
        return pc.coalesce(plain, _derived(rows & placed, source, moments, texts, origins))

    earlier = posts.get("former_origin", nothing)
    before, numbered = nothing, ~missing & (kind == "row numbers" and fits(source, r"^\d+$"))
    if posts.keys() & {EARLIER + "text", EARLIER + "written_at"}:
        then = posts.get(EARLIER + "written_at", written), posts.get(EARLIER + "text", texts)
        differs = as_mask(pc.not_equal(then[1], texts)) | (legible & as_mask(then[0].is_null()))
        before = pc.if_else(differs & numbered, _row_keys(then[1], then[0], origins), derived(differs & missing, *then))
    former = pc.coalesce(
        before,
        posts.get("former_id", nothing),
        _derived(as_mask(earlier.is_valid()), earlier, posts.get("former_text", nothing)),
        _derived(missing & placed, source, times, texts),
        derived(missing & timed & ~legible, written),  # A zone such as CST left it without a time.
    )
    ids = pc.coalesce(posts["id"], derived(missing, times))
    keys = [posts.get("post_key", nothing), posts["first_id"]]
    keys.append(derived(missing & as_mask(pc.not_equal(times, written)), written))
    if kind == "row numbers":
        keys.append(pc.if_else(numbered, _row_keys(texts, written, origins), NO_TEXT))
    return {
        "id": ids,
        "former_id": pc.if_else(as_mask(pc.equal(former, ids)), NO_TEXT, former),
        "post_key": pc.coalesce(*keys),
        "bare": pa.array(missing & ~placed & ~timed),
    }


def _row_keys(texts: pa.Array, times: pa.Array, origins: pa.Array) -> pa.Array:
    """Millions of posts may need one, so this hash is a quicker one than that of derived ids."""
    from tollspark.text.hashes import hash_texts

    hashes = times.fill_null(0).to_numpy()
    for part in (origins, texts):
        hashes = hash_texts(part, hashes)
    return pc.binary_join_element_wise(ROW_KEY, pa.array(hashes.view(np.uint64)).cast(pa.string()), "")


def as_read_earlier(
    plan: FilePlan, posts: Mapping[str, pa.Array], texts: pa.Array, max_length: int
) -> dict[str, pa.Array]:
    """The EARLIER text of posts whose repaired `texts` may differ from it.

    The second release took every code page for Windows-1252, mended fewer scripts, and left a workbook's escapes in.
    """
    raw = cells = posts.get(EARLIER + "text", posts["text"])
    if (page := plan.encoding or "utf").startswith("cp") and page != "cp1252" and not plan.options.encoding:
        cells = by_value(
            cells, lambda text: text and text.encode(page, "replace").decode("cp1252", "replace"), pa.string()
        )
    elif plan.format == "xlsx":
        cells = changed(
            cells, fits(cells, _ESCAPED), functools.partial(re.sub, _ESCAPED, lambda one: f"_x{ord(one[0]):04X}_")
        )
    if cells is raw and EARLIER + "text" not in posts and texts is raw:
        return {}
    return {EARLIER + "text": cut_texts(repair_texts(cells, Counter(), FIRST_MOJIBAKE), max_length, Counter())}


def former_cells(plan: FilePlan, batch: RawBatch) -> dict[str, pa.Array]:
    """Give the id, text and time of a batch's records, as the columns with the usual names hold them."""
    nothing = pa.nulls(len(batch.positions), pa.string())
    return {
        FORMER + field: batch.fields.get(FORMER * (field in plan.former) + field, nothing)
        for field in ("id", "text", "created_at")
    }


def former_parts(plan: FilePlan, posts: dict[str, pa.Array], max_length: int) -> dict[str, pa.Array]:
    """Give the staged columns from which the old ids follow, for cleaned posts with their `former_cells`.

    All are null for a post that has kept the file's own id. Otherwise `former_id` is the file's id that was used
    before; where there was none, the old id is a hash of `former_origin` and `former_text`.
    """
    source_ids, ruined = clean_ids(as_strings(posts[FORMER + "id"]))
    ids = pc.if_else(ruined, NO_TEXT, source_ids)
    kept = pc.equal(ids, posts["id"]).fill_null(False)
    if not kept.false_count:
        return {}
    texts = cut_texts(
        repair_texts(as_strings(posts[FORMER + "text"]), Counter(), FIRST_MOJIBAKE), max_length, Counter()
    )
    times, micros = posts[FORMER + "created_at"], pa.nulls(len(ids), pa.int64())
    if pa.types.is_string(times.type):
        times = pc.replace_substring_regex(times, r"\bCST\b", "-0600")
    if ids.null_count:
        with suppress(AmbiguousDate):  # Such a file was refused, so it has no old ids.
            micros = parse_times(times, plan.options.time_zone, plan.day_first)[1]
    origins = pc.binary_join_element_wise(source_ids, micros.cast(pa.string()), "\x1f", null_handling="replace")
    parts = {"former_id": ids, "former_origin": origins, "former_text": texts}
    return {name: pc.if_else(kept, NO_TEXT, values) for name, values in parts.items()}


def families_of(posts: pa.RecordBatch, column: str = "id") -> np.ndarray:
    """Hashes (n,) that are equal for posts that may end up with one id, also if an ingest told them apart with `~`."""
    from tollspark.text.hashes import hash_texts

    names, ends = posts["collection"].dictionary_encode(), pc.find_substring(posts[column], "~").fill_null(-1)
    return hash_texts(posts[column], hash_texts(names.dictionary)[names.indices.to_numpy()], ends.to_numpy())


def families_to_count(posts: pa.RecordBatch) -> np.ndarray:
    """The families of the posts' ids and keys. An edit's key is its first id, and its own id counts twice.

    The posts of a family that occurs more than once are settled together.
    """
    posts = posts.select(["collection", "id", "post_key", "version"])
    keyed, edits = (posts.filter(posts[name].is_valid()) for name in ("post_key", "version"))
    return np.concatenate([families_of(posts), families_of(keyed, "post_key"), families_of(edits)])
