"""Telling the user what an ingest found."""

from tollspark.core.counts import Counts, FileSummary, Ingested
from tollspark.core.messages import printable, some


def _counted(counts: Counts) -> list[str]:
    parts = [f"{counts.read:,} read", f"{counts.kept:,} kept"]
    for outcome, reasons in counts.reasons.items():
        parts.append(f"{sum(reasons.values()):,} {outcome} ({_itemised(reasons)})")
    repairs = [f"repairs     {_itemised(counts.repairs)}"] if counts.repairs else []
    return [f"counts      {', '.join(parts)}", *repairs]


def _itemised(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _describe_file(file: FileSummary) -> list[str]:
    details = [file.format, file.flavour, file.compression, file.encoding]
    details += [file.delimiter and f"delimiter {file.delimiter!r}", file.sheet and f"sheet {file.sheet!r}"]
    lines = [
        f"format      {', '.join(filter(None, details))}",
        f"columns     {', '.join(f'{field}={name}' for field, name in file.columns.items())}",
        f"collection  {file.collection or f'{file.n_collections:,}, from a column'}",
    ]
    if file.id_kind == "row numbers":
        lines.append("ids         row numbers, so posts are told apart by their content")
    if file.label_mapping:
        lines.append(f"labels      {some([f'{old} -> {new}' for old, new in file.label_mapping.items()])}")
    return [file.path, *(f"  {line}" for line in lines + _counted(file.counts))]


def describe(ingested: Ingested, each_file: bool = True) -> str:
    """Give plain text that says how each file was read, and then the totals and warnings."""
    lines = [line for file in ingested.files if each_file for line in _describe_file(file)]
    totals = [f"collections {some([f'{name} ({count:,})' for name, count in ingested.collections.items()])}"]
    if ingested.scale:
        totals.append(f"scale       {' < '.join(map(str, ingested.scale))}")
    lines += ["In all", *(f"  {line}" for line in totals + _counted(ingested.counts))]
    lines += [f"Warning: {warning}" for warning in ingested.warnings]
    return "\n".join(map(printable, lines))
