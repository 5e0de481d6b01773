"""Every layout, in the order in which they are tried."""

from collections.abc import Collection

from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts import bluesky, ingested, mastodon, semeval, x
from tollspark.inputs.layouts.base import Context, Layout

LAYOUTS: list[Layout] = [
    ingested.IngestedPosts(),
    bluesky.Jetstream(),
    bluesky.Bluesky(),
    mastodon.Mastodon(),
    x.Archive(),
    x.ApiV1(),
    x.Snscrape(),
    x.ApiV2Pages(),
    x.ApiV2(),
    x.TwarcCsv(),
    semeval.SemEval(),
    # These two have no signature and take whatever is left, so a new layout goes above them.
    x.Unmarked(),
    Layout(),
]


def candidates(names: Collection[str], file_format: str) -> list[Layout]:
    """Give the layouts, in order, that serve a format and whose signature is among these columns or keys."""
    return [one for one in LAYOUTS if file_format in one.formats and all(name in names for name in one.signature)]


def choose_layout(plan: FilePlan) -> None:
    """Fill in a table's layout and its columns, once the plan has the table's names."""
    record, context = dict.fromkeys(plan.names), Context(plan, {})
    plan.layout = next(one for one in candidates(record, plan.format) if one.matches(record, context))
    plan.columns |= plan.layout.columns(plan.names, plan)
