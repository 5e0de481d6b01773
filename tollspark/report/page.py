"""Filling in the page. It needs the run's folder alone, and no Spark."""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import jinja2

from tollspark.model.shares import FEW_POSTS
from tollspark.report import wording
from tollspark.report.findings import Finding
from tollspark.report.targets import Target, read_targets
from tollspark.report.timeline import Period
from tollspark.store.run import Manifest, PostId, RunFolder, find_posts

Quotes = Mapping[PostId, str]

# These bound the page's size. The overview has every target.
MAX_SECTIONS, _MAX_HEAT_MAP_SOURCES, _MAX_QUOTES = 150, 24, 3000
_IN_VIEW, _GRID_THEMES, _FEWEST_DAYS = 8, 12, 3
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
    targets = read_targets(run, manifest)
    detailed = sorted((target for target in targets if target.shares), key=lambda target: -target.summary["n_posts"])
    anchors = {target.name: f"t{number}" for number, target in enumerate(detailed[:MAX_SECTIONS], 1)}
    sections, output = [target for target in targets if target.name in anchors], manifest.config["output"]
    findings = _findings(targets)
    # Of many targets, those with a fault or a finding stay in view, and then the largest.
    first = [*manifest.alerts.failed_targets, *(one.target for one in findings), *(one.name for one in detailed)]
    first = list(dict.fromkeys([*first, *(one.name for one in targets)]))[:_IN_VIEW]
    in_view = [target for target in targets if target.name in first]
    wanted = {(target.name, post) for target in sections for post in target.quoted_ids}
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
        findings=findings,
        in_view=in_view,
        grid=_grid(in_view),
        swing=max([0.2, *(abs(one.net - target.net) for target in in_view for one in _solid(target))]),
        has_usual_days=any(target.n_days >= _FEWEST_DAYS for target in targets) and output.get("events", False),
        has_older_days=any(target.has_older_days for target in targets),
        span=_span(targets),
        cautions=_cautions(targets),
        sources=_closest_sources(sections),
    ).encode(errors="replace")


def render_summary(run: RunFolder) -> str:
    """A table of the targets, and the findings, as HTML for a notebook."""
    targets = read_targets(run, run.manifest)
    facts = {"manifest": run.manifest, "classes": _classes(run.manifest.scale), "findings": _findings(targets)}
    return _environment().get_template("summary.html").render(targets=targets, **facts)


def _findings(targets: Sequence[Target]) -> list[Finding]:
    return sorted((one for target in targets for one in target.findings), key=lambda one: -one.n_people)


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
    phrases = (wording.movement, wording.weekday, wording.days_to, wording.without_folders)
    environment.filters |= {function.__name__: function for function in (*filters, *phrases)}
    environment.globals["refit_reasons"] = wording.REFIT_REASONS
    return environment


def _solid(target: Target) -> list[Period]:
    return [one for one in target.timeline.periods if one.n_posts >= FEW_POSTS] if target.timeline else []


def _grid(targets: Sequence[Target]) -> list[str]:
    """The user's own themes that have the most posts. Learned ones differ from target to target."""
    sizes = Counter[str]()
    for row in (row for target in targets for row in target.theme_shares if row["theme"] in target.opinions):
        sizes[row["theme"]] += row["n_posts"] * (row["kind"] == "keywords")
    return [name for name, _ in (+sizes).most_common(_GRID_THEMES)]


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
