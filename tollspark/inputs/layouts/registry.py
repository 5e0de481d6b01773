"""Every layout, in the order in which they are tried."""

from collections.abc import Collection

from tollspark.inputs.columns import fold
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts import (
    annotation,
    bluesky,
    ingested,
    listening,
    mastodon,
    reddit,
    research,
    reviews,
    scrapers,
    semeval,
    telegram,
    x,
    youtube,
)
from tollspark.inputs.layouts.base import Context, Layout

LAYOUTS: list[Layout] = [
    ingested.IngestedPosts(),
    bluesky.Jetstream(),
    bluesky.JetstreamV2(),
    bluesky.Bluesky(),
    mastodon.Mastodon(),
    x.Archive(),
    x.ApiV1(),
    x.Snscrape(),
    x.ApiV2Pages(),
    x.ApiV2(),
    x.TwarcCsv(),
    annotation.LabelStudio(),
    annotation.LabelStudioTable(),
    annotation.Prodigy(),
    annotation.Argilla(),
    annotation.Doccano(),
    listening.Talkwalker(),
    listening.Meltwater(),
    listening.Sprinklr(),
    listening.Brandwatch(),
    scrapers.Apify(),
    scrapers.Twint(),
    scrapers.AcademicTwitter(),
    scrapers.ZeeschuimerX(),
    scrapers.ZeeschuimerTikTok(),
    reddit.Comments(),
    reddit.Submissions(),
    reddit.DumpedComments(),
    youtube.Api(),
    youtube.Table(),
    youtube.Downloader(),
    telegram.Telegram(),
    reviews.GooglePlay(),
    reviews.PlayConsole(),
    reviews.AppStore(),
    reviews.AppStoreFeed(),
    reviews.AppStoreConnect(),
    reviews.Amazon(),
    reviews.Trustpilot(),
    research.LabelText(),
    research.TweetEval(),
    research.PhraseBank(),
    semeval.SemEval(),
    # These two have no signature and take whatever is left, so a new layout goes above them.
    x.Unmarked(),
    Layout(),
]


def candidates(names: Collection[str], file_format: str) -> list[Layout]:
    """Give the layouts, in order, that serve a format and whose signature is among these columns or keys."""
    folded = set(map(fold, names))

    def has(layout: Layout, choices: str) -> bool:
        return choices in names if layout.fixed else not folded.isdisjoint(map(fold, choices.split("|")))

    return [one for one in LAYOUTS if file_format in one.formats and all(has(one, name) for name in one.signature)]


def choose_layout(plan: FilePlan) -> None:
    """Fill in a table's layout, once the plan has the table's names."""
    record, context = dict.fromkeys(plan.names), Context(plan, {})
    plan.layout = next(one for one in candidates(record, plan.format) if one.matches(record, context))
