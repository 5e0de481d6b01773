"""Reddit's dumps, its API's listings, and the tables that people make with PRAW."""

from collections.abc import Iterable
from typing import Any

from tollspark.inputs.columns import choose, fold
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import Layout, Record, dig, list_at
from tollspark.inputs.settings import Columns

_MARKS = "subreddit|upvote_ratio|num_comments|comms_num|link_id|ups|created_utc|golds"


class _Reddit(Layout):
    textless, html = True, False

    def own_columns(self, names: Iterable[str], plan: FilePlan) -> dict[str, str]:
        """Never take `score`, which counts votes, for the label."""
        label = choose([name for name in names if fold(name) != "score"], Columns()).get("label", "")
        return super().own_columns(names, plan) | {"label": label}


class Submissions(_Reddit):
    """Submissions: the title, and then the body."""

    name, wrappers = "Reddit submissions", ("kind",)
    signature = ("title|Post Title", f"selftext|Post Text|{_MARKS}")
    fields = {"title": "title|Post Title", "text": "selftext|Post Text|body|text|title"}

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Give the submissions and comments of a listing, with all their replies."""
        return _things(value) if value["kind"] in ("Listing", "t1", "t3") and "data" in value else None


class Comments(_Reddit):
    """Comments, without the title of the submission that they are about."""

    name = "Reddit comments"
    signature = ("Comment Text|comment_body|comment", f"Comment Level|{_MARKS}")
    fields = {"text": signature[0], "id": "comment_id"}


class DumpedComments(_Reddit):
    """Comments under the API's own names."""

    name, signature, fields = "Reddit comment dump", ("body", f"is_submitter|{_MARKS}"), {"text": "body"}


def _things(thing: Any) -> list[Any]:
    if dig(thing, "kind") == "Listing":
        return [one for child in list_at(thing.get("data"), "children") for one in _things(child)]
    return [thing.get("data"), *_things(dig(thing, "data", "replies"))] if dig(thing, "kind") in ("t1", "t3") else []
