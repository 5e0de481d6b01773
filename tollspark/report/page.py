"""Filling in the page. It needs the run's folder alone, and no Spark."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import jinja2

from tollspark.report import wording
from tollspark.report.targets import Target, read_targets
from tollspark.store.run import Manifest, PostId, RunFolder, find_posts

Quotes = Mapping[PostId, str]

# These bound the page's size. The overview has every target.
MAX_SECTIONS, _MAX_HEAT_MAP_SOURCES, _MAX_QUOTES = 150, 24, 3000
# The lowest class, the middle and the highest. Orange and blue stay apart for the colour-blind.
_COLOURS = (194, 65, 12), (203, 208, 216), (29, 96, 176)


@dataclass(frozen=True)
class Class:
    """How the page names and colours one class of the scale."""

    rank: int
    name: str
    colour: str
    is_negative: bool


def write_report(run: RunFolder, manifest: Manifest, quotes: Quotes | None = None) -> None:
    """Write the run's `report.html`, unless its settings turn that off. `quotes` is as for `render_report`."""
    if manifest.config["output"]["report"]:
        run.files.write(run.path("report.html"), render_report(run, manifest, quotes))


def render_report(run: RunFolder, manifest: Manifest, quotes: Quotes | None = None, shareable: bool = False) -> bytes:
    """Give the page as UTF-8. `quotes` holds the examples' texts; without it they are looked up in `scores/`.

    A `shareable` page quotes no post, and leaves out every message that could hold a path.
    """
    targets = read_targets(run, len(manifest.scale))
    detailed = sorted((target for target in targets if target.shares), key=lambda target: -target.summary["n_posts"])
    anchors = {target.name: f"t{number}" for number, target in enumerate(detailed[:MAX_SECTIONS], 1)}
    sections, output = [target for target in targets if target.name in anchors], manifest.config["output"]
    worst_days = {target.worst.at_most: target for target in reversed(targets) if target.worst}
    worst = worst_days[min(worst_days)] if worst_days else None
    wanted = {(target.name, post) for target in (*sections, worst) if target for post in target.quoted_ids}
    if shareable or not (output["text"] and output["report_texts"]):
        quotes = {}
    elif quotes is None:
        quotes = {post: row.get("text") or "" for post, row in find_posts(run, wanted, ["text"]).items()}
    template = _environment().get_template("page.html")
    return template.render(
        manifest=manifest,
        classes=_classes(manifest.scale),
        targets=targets,
        ranked=[target for target in targets if target.is_ranked],
        sections=sections,
        anchors=anchors,
        quotes=quotes,
        quote_length=300 if len(wanted) <= _MAX_QUOTES else 140,
        shareable=shareable,
        worst=worst,
        worst_of_several=sum(target.worst is not None for target in targets) > 1,
        has_older_days=any(target.has_older_days for target in targets),
        span=_span(targets),
        cautions=_cautions(targets),
        sources=_closest_sources(sections),
    ).encode(errors="replace")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tollspark.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.do"],
    )
    filters = (wording.points, wording.percent, wording.decimal, wording.counted, wording.spaced, wording.shortened)
    phrases = (wording.movement, wording.weekday, wording.days_to)
    environment.filters |= {function.__name__: function for function in (*filters, *phrases)}
    environment.globals["refit_reasons"] = wording.REFIT_REASONS
    return environment


def _span(targets: Sequence[Target]) -> tuple[date, date] | None:
    """The first and last day of the charts."""
    days = [day for target in targets if target.timeline for day in target.timeline.span]
    return (min(days), max(days)) if days else None


def _cautions(targets: Sequence[Target]) -> dict[wording.Caution, list[Target]]:
    found = defaultdict(list)
    for target in targets:
        for caution in target.cautions:
            found[caution].append(target)
    return found


def _classes(scale: Sequence) -> list[Class]:
    classes = []
    for rank, name in enumerate(wording.class_names(scale)):
        tone = 2 * rank / (len(scale) - 1) - 1
        end = _COLOURS[0] if tone < 0 else _COLOURS[2]
        mixed = (round(middle + abs(tone) * (far - middle)) for middle, far in zip(_COLOURS[1], end, strict=True))
        classes.append(Class(rank, name, "#" + bytes(mixed).hex(), tone < 0))
    return classes


def _closest_sources(targets: Sequence[Target]) -> list[str]:
    """The heat map's columns: the sources most often chosen, then the most similar."""
    merits: dict[str, tuple[int, float]] = {}
    for row in (row for target in targets for row in target.similarities):
        chosen, similarity = merits.get(row["source"], (0, 0.0))
        merits[row["source"]] = chosen + bool(row["chosen_order"]), similarity + row["similarity"]
    return sorted(merits, key=merits.__getitem__, reverse=True)[:_MAX_HEAT_MAP_SOURCES]
