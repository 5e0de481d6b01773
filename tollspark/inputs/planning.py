"""The plans of all inputs' files. The driver recognises each by its head, and checks it before any Spark job."""

import difflib
import functools
import io
import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa

from tollspark.core.counts import FileSummary
from tollspark.core.decoding import DETECTED_BYTES, decode, detect_encoding, without_bad_bytes
from tollspark.core.errors import InputError
from tollspark.fs.files import catalog_of, file_system
from tollspark.inputs.columns import KEPT, choose, find
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.delimited import describe_delimited
from tollspark.inputs.formats.excel import describe_workbook
from tollspark.inputs.formats.json import describe_json, json_format
from tollspark.inputs.formats.parquet import describe_parquet, describe_schema
from tollspark.inputs.paths import ResolvedInput, parallel_files, partition_values, post_files, readable
from tollspark.inputs.reading import as_text, compression_of, read_file, seekable_content, unpacked
from tollspark.inputs.settings import Columns, InputSettings, InputSpec
from tollspark.inputs.times import date_orders

_HEAD = 1 << 17
_UNREAD = {
    re.compile(rb"(?s).{257}ustar"): "a tar archive. Unpack it, and give the folder",
    re.compile(rb"(?i)\s*<(!doctype|html|\?xml)"): "a web page or XML. Export the posts as CSV, xlsx, JSON or Parquet",
}

_DATES_TO_SEARCH = 500_000
_MAX_LABEL_BYTES = 16 << 20
_TABLE_ROWS, _TABLE_DATES = 200, 20_000
ANY_FIELD = (*Columns.model_fields, KEPT)
"""All are optional for inputs that are only a part of their role."""


def sniff(stream: BinaryIO, plan: FilePlan) -> list[FilePlan]:
    """Give a file's plan, filled in from a blank one; for a zip, one for each file in it."""
    compression = compression_of(stream.read(16))
    if compression != "zip":
        return [_describe(stream, replace(plan, compression=compression))]
    try:
        members = zipfile.ZipFile(stream).namelist()
        if "xl/workbook.xml" in members:
            return [_describe(stream, plan)]
        if "mimetype" in members or "[Content_Types].xml" in members:
            raise InputError(f"{plan.name} is an office document that is not xlsx. Save it as xlsx or CSV.")
        members = post_files(sorted(name for name in members if not name.endswith("/")))
        plans = [_describe(stream, replace(plan, compression="zip", member=member)) for member in members]
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(
            f"{plan.name} is a damaged or protected zip file or workbook ({error}). Unpack it, or save it again."
        ) from None
    if not plans:
        raise InputError(f"{plan.name} holds no files. Leave it out of the input.")
    return plans


def _describe(stream: BinaryIO, plan: FilePlan) -> FilePlan:
    content = unpacked(stream, plan)
    head = io.BufferedReader(content).read(DETECTED_BYTES)
    if content.damage and not head:
        raise InputError(f"{plan.name} cannot be unpacked ({content.damage}). Copy or compress it again.")
    for magic, advice in _UNREAD.items():
        if magic.match(head):
            raise InputError(f"{plan.name} is {advice}.")
    if head.startswith(b"PAR1"):
        plan.format = "parquet"
        describe_parquet(plan, seekable_content(stream, plan))
    elif compression_of(head) == "zip" or head.startswith(b"\xd0\xcf\x11\xe0"):
        plan.format = "xlsx"
        describe_workbook(plan, seekable_content(stream, plan))
    else:
        plan.encoding = plan.options.encoding or detect_encoding(head)
        if not (plan.options.encoding or plan.encoding.startswith("utf") or plan.encoding == "cp1252"):
            plan.doubts["encoding"] = f"It is read as {plan.encoding}. If its letters look wrong, set input.encoding"
        try:
            opening = without_bad_bytes(as_text(unpacked(stream, plan), plan.encoding, "").read(_HEAD))
            _require_text(opening, plan)
            plan.format = (plan.line_labels is None and json_format(re.sub(r"\r\n?", "\n", opening))) or "csv"
            if plan.is_json:
                describe_json(plan, as_text(unpacked(stream, plan), plan.encoding), opening)
            else:
                describe_delimited(plan, opening)
        except UnicodeError as error:
            raise InputError(f"{plan.name} is not {plan.encoding}: {error}. Check input.encoding.") from None
    return plan


def _require_text(opening: str, plan: FilePlan) -> None:
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", opening)) > 2 + len(opening) / 50:
        raise InputError(
            f"{plan.name} is not in a format that tollspark reads (CSV, TSV, xlsx, JSON or Parquet, plain or "
            "compressed). Save it as one of these, or leave it out of the input."
        )


def plan_files(
    inputs: Sequence[ResolvedInput], role: str, settings: InputSettings, optional: Collection[str] = ()
) -> list[FilePlan]:
    """Give a checked plan for every file. The column that is named for an `optional` field may be in none."""
    if not inputs:
        raise InputError(f"There are no {role}. Give --{role} PATH, or [[{role}]] in the configuration.")
    with readable():
        groups = [(one.spec, _plans(one, settings)) for one in inputs]
    check(groups, role, settings, optional)
    return [plan for _, plans in groups for plan in plans]


def _plans(one: ResolvedInput, settings: InputSettings) -> list[FilePlan]:
    options, plans = settings.options_for(one.spec), []
    if options.label_map in one.applied_label_maps:
        options = options.model_copy(update={"label_map": None})
    system = file_system(one.spec.path)
    parallel = parallel_files(one.files)
    for file in (file for file in one.files if parallel.get(file.path, file) is not None):
        blank = FilePlan(file, options, settings.keep_columns, input_name=one.spec.name, scale=settings.scale)
        blank.default_collection = one.collection
        if labels := parallel.get(file.path):
            if labels.size > _MAX_LABEL_BYTES:
                raise InputError(
                    f"{labels.path} is over {_MAX_LABEL_BYTES >> 20} MB. Put texts and labels in one table."
                )
            blank.line_labels = decode(system.read(labels.path))
        if catalog := catalog_of(file.path):
            blank.format, cells = "dataframe", functools.partial(catalog.cells, file.path, n_rows=_TABLE_ROWS)
            describe_schema(blank, catalog.schema(file.path), cells)
            plans.append(blank)
            continue
        with system.open(file.path) as stream:
            plans += sniff(stream, blank)
    long_texts = {second: texts for plan in plans for second, texts in plan.long_texts.items()}
    plans = [plan for plan in plans if not plan.is_supplement]
    if not plans:
        raise InputError(f"{one.spec.path} only completes the posts in tweets.js. Give both, as a folder or glob.")
    for plan in plans:
        plan.long_texts = long_texts
        _add_partitions(plan)
    # Later parts of a table go on with the numbers of its first.
    numbered = {plan.table for plan in plans if plan.id_kind == "row numbers"}
    for plan in (plan for plan in plans if plan.table in numbered):
        plan.id_kind = "row numbers"
    _settle_date_order([plan for plan in plans if "text" in plan.columns])
    return plans


def _add_partitions(plan: FilePlan) -> None:
    values, wishes = partition_values(plan.file.path), plan.options.columns.by_name()
    for field, name in choose(list(values), Columns(**wishes), plan.keep).items():
        if field != "text" and (field not in plan.columns or find([name], wishes.get(field, ""))):
            plan.constants[field], plan.columns[field] = values[name], name


def _settle_date_order(plans: list[FilePlan]) -> None:
    """Whether 01/02 is day first: a file's own dates decide, or else those of the input's other files."""
    seen = [_date_orders(plan) for plan in plans]
    for plan, orders in zip(plans, seen, strict=True):
        evidence = orders - {None} or set().union(*seen) - {None}
        plan.day_first = evidence.pop() if len(evidence) == 1 else plan.layout.day_first


def _date_orders(plan: FilePlan) -> set[bool | None]:
    if plan.options.day_first is not None:
        return {plan.options.day_first}
    kind = plan.types.get(plan.columns.get("created_at", ""), pa.string())
    if "created_at" not in plan.columns or pa.types.is_temporal(kind) or (plan.is_json and plan.layout.fixed):
        return set()
    if catalog := catalog_of(plan.file.path):
        return date_orders(pa.array(catalog.cells(plan.file.path, plan.columns["created_at"], _TABLE_DATES), "string"))
    orders: set[bool | None] = set()
    searched = 0
    for batch in read_file(plan):
        orders |= date_orders(batch.fields["created_at"]) if "created_at" in batch.fields else set()
        searched += len(batch.positions)
        if orders != {None} or searched >= _DATES_TO_SEARCH:
            break
    return orders


def check(
    groups: Sequence[tuple[InputSpec, list[FilePlan]]],
    role: str,
    settings: InputSettings,
    optional: Collection[str] = (),
) -> None:
    """Refuse mappings that fit no file, files without a text, and sources without labels."""
    everything = [plan for _, plans in groups for plan in plans]
    for spec, plans in groups:
        _require_mapped(plans, spec.columns, role, "columns")
    for field, wish in settings.columns:
        heirs = [plan for spec, plans in groups if getattr(spec.columns, field) is None for plan in plans]
        # A platform's layout is fixed, so a default that is meant for other files need not fit it.
        # Either role may lack subjects, so only the caller can tell whether their column is missing altogether.
        if field not in ("subject", *optional) and not all(plan.layout.fixed for plan in heirs):
            _require_mapped(heirs, Columns(**{field: wish}), role, "input.columns")
    for plan in everything:
        if role == "targets" and "created_at" not in plan.columns and "created_at" in plan.doubts:
            raise InputError(f"{plan.name} has no single time column: {plan.doubts['created_at']}.")
        if "text" not in plan.columns and "text" in plan.doubts:
            raise InputError(f"{plan.name} has no single text column: {plan.doubts['text']}.")
        if plan.names and "text" not in plan.columns:
            hint = "; if the file has no header, set input.header=false" if plan.header_line else ""
            raise InputError(
                f"{plan.name} has no text column; its columns are {_listed(plan.names)}. Name the right one, as "
                f"in --set input.columns.text=NAME{hint}. If it holds no posts, leave it out of the input."
            )
    for spec, plans in groups:
        tables = [plan for plan in plans if plan.names and not plan.is_json]
        if role == "sources" and len(tables) == len(plans) and not any("label" in one.columns for one in tables):
            raise no_labels(spec.path, tables[0])
    for name in settings.keep_columns if role == "targets" and KEPT not in optional else ():
        if not any(KEPT + name in plan.columns or plan.is_json for plan in everything):
            raise _unknown_column(everything[0], name, "input.keep_columns")


def _require_mapped(plans: list[FilePlan], mapping: Columns, role: str, section: str) -> None:
    plans = [plan for plan in plans if plan.names and not plan.layout.cleaned]
    for field, wish in mapping:
        needless = (field == "label" and role == "targets") or (
            field == "collection" and all(plan.input_name for plan in plans)
        )
        known = ([*plan.names, *partition_values(plan.file.path)] for plan in plans)
        if wish and plans and not needless and not any(find(names, wish) for names in known):
            raise _unknown_column(plans[0], wish, f"{section}.{field}")


def require_subject_column(files: Sequence[FileSummary], settings: InputSettings) -> None:
    """Refuse `input.columns.subject` if none of these files, which are all of a job's, has that column."""
    if (wish := settings.columns.subject) and not any("subject" in file.columns for file in files):
        raise InputError(
            f"Neither {files[0].path} nor any other input has the column {wish!r}, which input.columns.subject "
            "names. Correct the name, or leave the setting out."
        )


def _unknown_column(plan: FilePlan, wish: str | int, setting: str) -> InputError:
    nearest = "".join(f"; the nearest is {name!r}" for name in difflib.get_close_matches(str(wish), plan.names, 1))
    scope = " A mapping for only some inputs belongs in their [[sources]] or [[targets]] entry."
    return InputError(
        f"{plan.name} has no column {wish!r}, which {setting} names{nearest}. Choose one of {_listed(plan.names)}."
        f"{scope if setting.startswith('input.columns') else ''}"
    )


def no_labels(path: str, plan: FilePlan) -> InputError:
    """Build the error for a source without labels, which lists the columns that it does have."""
    if "label" in plan.doubts and "label" not in plan.columns:
        return InputError(f"{path} has no labels that are sure to be meant: {plan.doubts['label']}.")
    return InputError(
        f"{path} has no labels, and sources need them; its columns are {_listed(plan.names)}. Name the label "
        "column, as in --set input.columns.label=NAME, or give this input as a target."
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")


def kept_types(plans: Sequence[FilePlan], names: Sequence[str]) -> dict[str, pa.DataType]:
    """Give each kept column's type: its own where all files agree on a simple one, else string."""
    kinds = {}
    for name in names:
        holders = [plan for plan in plans if KEPT + name in plan.columns]
        found = {_simple(plan.types.get(plan.columns[KEPT + name], pa.string())) for plan in holders}
        kinds[name] = found.pop() if len(found) == 1 else pa.string()
    return kinds


def _simple(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC")
    return kind if kind in (pa.bool_(), pa.date32()) else pa.string()
