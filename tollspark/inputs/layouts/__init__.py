"""Every layout, in the order in which they are tried."""

from collections.abc import Collection

from tollspark.inputs.columns import fold
from tollspark.inputs.file_plan import Context, FilePlan, Layout
from tollspark.inputs.layouts import (
    labelled,
    social,
    tools,
    x,
)

LAYOUTS: list[Layout] = [
    tools.IngestedPosts(),
    social.Jetstream(),
    social.JetstreamV2(),
    social.Bluesky(),
    social.Mastodon(),
    x.Archive(),
    x.ApiV1(),
    x.Snscrape(),
    x.ApiV2Pages(),
    x.ApiV2(),
    x.TwarcCsv(),
    labelled.LabelStudio(),
    labelled.LabelStudioTable(),
    labelled.Prodigy(),
    labelled.Argilla(),
    labelled.Doccano(),
    tools.Talkwalker(),
    tools.Meltwater(),
    tools.Sprinklr(),
    tools.Brandwatch(),
    tools.Apify(),
    tools.Twint(),
    tools.AcademicTwitter(),
    tools.ZeeschuimerX(),
    tools.ZeeschuimerTikTok(),
    social.RedditComments(),
    social.RedditSubmissions(),
    social.RedditDumpedComments(),
    social.Instagram(),
    social.YouTubeApi(),
    social.YouTubeTable(),
    social.YouTubeDownloader(),
    social.Telegram(),
    tools.GooglePlay(),
    tools.PlayConsole(),
    tools.AppStore(),
    tools.AppStoreFeed(),
    tools.AppStoreConnect(),
    tools.Amazon(),
    tools.Trustpilot(),
    labelled.LabelText(),
    labelled.TweetEval(),
    labelled.PhraseBank(),
    labelled.SemEval(),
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
