"""The layouts of all inputs' files, checked before any Spark job starts."""

import difflib
from collections.abc import Sequence

import pyarrow as pa

from tollspark.core.errors import InputError
from tollspark.fs.files import file_system
from tollspark.inputs.columns import KEPT, choose, find
from tollspark.inputs.layout import INGESTED, SEMEVAL, Layout
from tollspark.inputs.paths import ResolvedInput, partition_values
from tollspark.inputs.reading import read
from tollspark.inputs.settings import Columns, InputSettings, InputSpec
from tollspark.inputs.sniffing import ARCHIVED_NOTES, sniff
from tollspark.inputs.times import date_orders

_DATES_TO_SEARCH = 500_000


def plan(inputs: Sequence[ResolvedInput], role: str, settings: InputSettings, whole: bool = True) -> list[Layout]:
    """Unless the inputs are the `whole` role, a column that the settings name may be in none of them."""
    if not inputs:
        raise InputError(f"There are no {role}. Give --{role} PATH, or [[{role}]] in the configuration.")
    try:
        groups = [(one.spec, _layouts(one, settings)) for one in inputs]
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or error}: {error.strerror or 'no such file'}. Check the path and its "
            "permissions."
        ) from None
    check(groups, role, settings if whole else settings.model_copy(update={"columns": Columns(), "keep_columns": ()}))
    return [layout for _, layouts in groups for layout in layouts]


def _layouts(one: ResolvedInput, settings: InputSettings) -> list[Layout]:
    options, layouts = settings.options_for(one.spec), []
    if options.label_map in one.applied_label_maps:
        options = options.model_copy(update={"label_map": None})
    system = file_system(one.spec.path)
    for file in one.files:
        blank = Layout(
            file, options, settings.keep_columns, input_name=one.spec.name, default_collection=one.collection
        )
        with system.open(file.path) as stream:
            layouts += sniff(stream, blank)
    notes = [layout for layout in layouts if layout.flavour == ARCHIVED_NOTES]
    layouts = [layout for layout in layouts if layout.flavour != ARCHIVED_NOTES]
    if not layouts:
        raise InputError(f"{one.spec.path} only completes the posts in tweets.js. Give both, as a folder or glob.")
    long_texts = {second: texts for note in notes for second, texts in note.long_texts.items()}
    for layout in layouts:
        layout.long_texts = long_texts
        _add_partitions(layout)
    _settle_date_order([layout for layout in layouts if "text" in layout.columns])
    return layouts


def _add_partitions(layout: Layout) -> None:
    values = partition_values(layout.file.path)
    wishes = {field: wish for field, wish in layout.options.columns if isinstance(wish, str)}
    for field, name in choose(list(values), Columns(**wishes), layout.keep).items():
        if field != "text" and (field not in layout.columns or find([name], wishes.get(field, ""))):
            layout.constants[field], layout.columns[field] = values[name], name


def _settle_date_order(layouts: list[Layout]) -> None:
    """Whether 01/02 is day first: a file's own dates decide, or else those of the input's other files."""
    seen = [_date_orders(layout) for layout in layouts]
    for layout, orders in zip(layouts, seen, strict=True):
        evidence = orders - {None} or set().union(*seen) - {None}
        layout.day_first = evidence.pop() if len(evidence) == 1 else None


def _date_orders(layout: Layout) -> set[bool | None]:
    if layout.options.day_first is not None:
        return {layout.options.day_first}
    kind = layout.types.get(layout.columns.get("created_at", ""), pa.string())
    from_platform = layout.format in ("json", "jsonl") and layout.flavour
    if "created_at" not in layout.columns or pa.types.is_temporal(kind) or from_platform:
        return set()
    orders: set[bool | None] = set()
    searched = 0
    with file_system(layout.file.path).open(layout.file.path) as stream:
        for batch in read(stream, layout):
            orders |= date_orders(batch.fields["created_at"]) if "created_at" in batch.fields else set()
            searched += len(batch.positions)
            if orders != {None} or searched >= _DATES_TO_SEARCH:
                break
    return orders


def check(groups: Sequence[tuple[InputSpec, list[Layout]]], role: str, settings: InputSettings) -> None:
    """Refuse mappings that fit no file, files without a text, and sources without labels."""
    everything = [layout for _, layouts in groups for layout in layouts]
    for spec, layouts in groups:
        _require_mapped(layouts, spec.columns, role, "columns")
    for field, wish in settings.columns:
        heirs = [layout for spec, layouts in groups if getattr(spec.columns, field) is None for layout in layouts]
        # A platform's layout is fixed, so a default that is meant for other files need not fit it.
        if any(layout.flavour in (None, SEMEVAL) for layout in heirs):
            _require_mapped(heirs, Columns(**{field: wish}), role, "input.columns")
    for layout in everything:
        if layout.names and "text" not in layout.columns:
            hint = "; if the file has no header, set input.header=false" if layout.header_line else ""
            raise InputError(
                f"{layout.name} has no text column; its columns are {_listed(layout.names)}. Name the right one, as "
                f"in --set input.columns.text=NAME{hint}. If it holds no posts, leave it out of the input."
            )
    for spec, layouts in groups:
        tables = [layout for layout in layouts if layout.names and layout.format not in ("json", "jsonl")]
        if role == "sources" and len(tables) == len(layouts) and not any("label" in one.columns for one in tables):
            raise no_labels(spec.path, tables[0])
    for name in settings.keep_columns if role == "targets" else ():
        if not any(KEPT + name in layout.columns or layout.format in ("json", "jsonl") for layout in everything):
            raise _unknown_column(everything[0], name, "input.keep_columns")


def _require_mapped(layouts: list[Layout], mapping: Columns, role: str, section: str) -> None:
    layouts = [layout for layout in layouts if layout.names and layout.flavour != INGESTED]
    for field, wish in mapping:
        needless = (field == "label" and role == "targets") or (
            field == "collection" and all(layout.input_name for layout in layouts)
        )
        known = ([*layout.names, *partition_values(layout.file.path)] for layout in layouts)
        if wish and layouts and not needless and not any(find(names, wish) for names in known):
            raise _unknown_column(layouts[0], wish, f"{section}.{field}")


def _unknown_column(layout: Layout, wish: str | int, setting: str) -> InputError:
    nearest = "".join(f"; the nearest is {name!r}" for name in difflib.get_close_matches(str(wish), layout.names, 1))
    scope = " A mapping for only some inputs belongs in their [[sources]] or [[targets]] entry."
    return InputError(
        f"{layout.name} has no column {wish!r}, which {setting} names{nearest}. Choose one of {_listed(layout.names)}."
        f"{scope if setting.startswith('input.columns') else ''}"
    )


def no_labels(path: str, layout: Layout) -> InputError:
    return InputError(
        f"{path} has no labels, and sources need them; its columns are {_listed(layout.names)}. Name the label "
        "column, as in --set input.columns.label=NAME, or give this input as a target."
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")


def kept_types(layouts: Sequence[Layout], names: Sequence[str]) -> dict[str, pa.DataType]:
    """Each kept column's type: its own where all files agree on a simple one, else string."""
    kinds = {}
    for name in names:
        holders = [layout for layout in layouts if KEPT + name in layout.columns]
        found = {_simple(layout.types.get(layout.columns[KEPT + name], pa.string())) for layout in holders}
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
