"""What a post's id was made of when only the usual names chose its columns, so that the old id still finds it."""

from collections import Counter
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from tollspark.inputs.arrays import NO_TEXT, as_strings
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.columns import FORMER
from tollspark.inputs.fields import clean_ids, cut_texts, repair_texts
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.times import AmbiguousDate, parse_times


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
    texts = cut_texts(repair_texts(as_strings(posts[FORMER + "text"]), Counter()), max_length, Counter())
    times, micros = posts[FORMER + "created_at"], pa.nulls(len(ids), pa.int64())
    if pa.types.is_string(times.type):
        times = pc.replace_substring_regex(times, r"\bCST\b", "-0600")
    if ids.null_count:
        with suppress(AmbiguousDate):  # Such a file was refused, so it has no old ids.
            micros = parse_times(times, plan.options.time_zone, plan.day_first)
    origins = pc.binary_join_element_wise(source_ids, micros.cast(pa.string()), "\x1f", null_handling="replace")
    parts = {"former_id": ids, "former_origin": origins, "former_text": texts}
    return {name: pc.if_else(kept, NO_TEXT, values) for name, values in parts.items()}
