"""The commented TOML file."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tollspark.config import Config
from tollspark.core.messages import some
from tollspark.inputs.paths import ResolvedInput
from tollspark.scaffold.scales import Proposal, own_labels, propose, short_of_five_stars, span_of, usable_labels
from tollspark.scaffold.survey import Survey, survey_each_file, surveys

CHECK = "# CHECK:"
_OFTEN_CHANGED = {
    "output.text": "false keeps the posts' texts out of the results",
    "labels.decision": '"most_probable" makes the fewest errors, and finds rare classes less often',
    "retention.keep_runs": "how many runs `tollspark runs prune` keeps",
}


def starting_config(sources: Sequence[ResolvedInput], targets: Sequence[ResolvedInput]) -> str:
    """Survey the inputs, and give TOML text in which each doubt has a comment that starts with `CHECK`."""
    labelled = [part for one in sources for found in surveys(one, "sources") for part in _split_by_scale(found)]
    proposal = propose(labelled)
    lines = ["# A starting point from `tollspark init`. Relative paths start at the folder that tollspark is run in."]
    lines += _input_section(proposal)
    for found, label_map in zip(labelled, proposal.maps, strict=True):
        lines += _entry("sources", found, label_map)
    for found in (found for one in targets for found in surveys(one, "targets")):
        lines += _entry("targets", found, {})
    if not targets:
        lines += ["", "# Give the posts to score as --targets, or here:", "# [[targets]]", '# path = "tonight/"']
    defaults = Config().model_dump()
    for key, meaning in _OFTEN_CHANGED.items():
        section, name = key.split(".")
        lines += ["", f"[{section}]", f"# {name} = {_toml(defaults[section][name])}  # {meaning}"]
    return "\n".join(lines) + "\n"


def _split_by_scale(found: Survey) -> list[Survey]:
    """A label map belongs to an input, so files on different scales each become one."""
    by_file = defaultdict[str, Counter[str]](Counter)
    for (path, _), counts in found.labels.items():
        by_file[path] += usable_labels(counts)
    scales = [labels for labels in map(own_labels, by_file.values()) if len(labels) > 1]
    if len(set(map(span_of, scales))) < 2 and not short_of_five_stars(list(by_file.values())):
        return [found]
    return survey_each_file(found.input, "sources")


def _input_section(proposal: Proposal) -> Iterator[str]:
    yield from ["", "[input]", "# The labels that results use, lowest first."]
    yield from [_comment(proposal.doubt, CHECK)] if proposal.doubt else []
    yield f"scale = {_toml(proposal.scale)}"
    if proposal.ignored:
        yield _comment(f"posts labelled {_few(proposal.ignored)} are left out. A label_map would use them.", CHECK)
        yield f"ignore_labels = {_toml(proposal.ignored)}"
    yield '# keep_columns = ["author_id"]  # columns of the targets to carry into the scores'


def _entry(role: str, found: Survey, label_map: dict[str, str]) -> Iterator[str]:
    spec, first = found.input.spec, found.plans[0]
    yield from ["", f"[[{role}]]", f"path = {_toml(spec.path)}"]
    yield from [f"name = {_toml(spec.name)}"] if spec.name else []
    kind = ", ".join(filter(None, [first.format, first.layout.name, first.compression, first.encoding]))
    yield _comment(f"{'' if found.complete else 'Over '}{found.n_records:,} records; {kind}")
    yield _comment(f"Collections: {_few(sorted(found.collections))}")
    yield _comment(f"Columns: {', '.join(f'{field} = {name}' for field, name in first.columns.items())}")
    if counts := found.label_counts:
        yield _comment(f"Labels: {_few([f'{label} ({count:,})' for label, count in sorted(counts.items())])}")
    if guessed := spec.columns.model_dump(exclude_none=True):
        yield from [f"{CHECK} these columns were guessed from their content.", f"columns = {_toml(guessed)}"]
    yield from (_comment(f"{doubt}.", CHECK) for doubt in first.doubts.values())
    if label_map:
        yield f"label_map = {_toml(label_map)}"
    if found.unclear_dates:
        yield from [f"{CHECK} the dates fit either order. Set true if 01/02 is in February.", "day_first = false"]
    if "created_at" in first.columns and not first.layout.name:
        yield '# time_zone = "UTC"  # the zone of times that name none'


def _few(items: Sequence[str]) -> str:
    return some((item[:40] for item in items), 12)


def _comment(text: str, start: str = "#") -> str:
    """Names come from the user's files, and a line end in one must not start a setting."""
    return f"{start} " + "".join(mark if mark.isprintable() else " " for mark in text)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
