"""API v2 pages, in both of X's namings ("tweet" and "post")."""

from typing import Any

Page = dict[str, Any]
Post = dict[str, Any]

_INCLUDED = ("tweets", "posts")
_ID_EPOCH_MS = 1288834974657


def time_of(post_id: int) -> float:
    """When a post was written, in epoch seconds."""
    return ((post_id >> 22) + _ID_EPOCH_MS) / 1000


def first_id_at(time: float) -> int:
    return (round(time * 1000) - _ID_EPOCH_MS) << 22


def results(page: Page) -> list[Post]:
    return page.get("data") or []


def all_posts(page: Page) -> list[Post]:
    """The results and the posts they refer to: everything that is billed."""
    includes = page.get("includes") or {}
    return results(page) + [post for key in _INCLUDED for post in includes.get(key, [])]


def error_id(error: dict[str, Any]) -> str:
    return str(error.get("resource_id") or error.get("value"))


def _versions(post: Post) -> set[str]:
    return {post["id"], *post.get("edit_history_tweet_ids", []), *post.get("edit_history_post_ids", [])}


def _retweeted(post: Post) -> set[str]:
    references = post.get("referenced_tweets", []) + post.get("referenced_posts", [])
    return {reference["id"] for reference in references if reference.get("type") in ("retweeted", "reposted")}


def tied_to(page: Page, ids: set[str]) -> set[str]:
    """Ids not yet in `ids` that this page shows to be other versions of those posts, or retweets of them."""
    posts = all_posts(page)
    tied = {version for post in posts if not ids.isdisjoint(_versions(post)) for version in _versions(post)}
    for post in posts:
        if any(original in ids or original in tied for original in _retweeted(post)):
            tied |= _versions(post)
    return tied - ids


def without(page: Page, ids: set[str]) -> Page:
    """A copy of the page that lacks these posts, their labels and errors about them."""

    def kept(posts: list[Post]) -> list[Post]:
        return [post for post in posts if post["id"] not in ids]

    page = dict(page)
    if page.get("data"):
        page["data"] = kept(page["data"])
    if page.get("includes"):
        page["includes"] = {key: kept(value) if key in _INCLUDED else value for key, value in page["includes"].items()}
    if page.get("errors"):
        page["errors"] = [error for error in page["errors"] if error_id(error) not in ids]
    if labels := page.get("tollspark", {}).get("labels"):
        page["tollspark"] = page["tollspark"] | {"labels": {key: labels[key] for key in labels if key not in ids}}
    return page
