"""API v2 pages, in both of X's namings ("tweet" and "post")."""

from typing import Any

Page = dict[str, Any]
Post = dict[str, Any]

_INCLUDED = ("tweets", "posts")
_ID_EPOCH_MS = 1288834974657


def time_of(post_id: int) -> float:
    """Tell from a post's id when it was written, in seconds since 1970."""
    return ((post_id >> 22) + _ID_EPOCH_MS) / 1000


def first_id_at(time: float) -> int:
    """Give the lowest id that a post written at this time, in seconds since 1970, can have."""
    return (round(time * 1000) - _ID_EPOCH_MS) << 22


def results(page: Page) -> list[Post]:
    """List the posts that answer the request, without those that they refer to."""
    return page.get("data") or []


def all_posts(page: Page) -> list[Post]:
    """List the results and the posts that they refer to, which is everything that is billed."""
    includes = page.get("includes") or {}
    return results(page) + [post for key in _INCLUDED for post in includes.get(key, [])]


def error_id(error: dict[str, Any]) -> str:
    """Give the id of the post that one of a page's `errors` is about."""
    return str(error.get("resource_id") or error.get("value"))


def _versions(post: Post) -> set[str]:
    return {post["id"], *post.get("edit_history_tweet_ids", []), *post.get("edit_history_post_ids", [])}


def _retweeted(post: Post) -> set[str]:
    references = post.get("referenced_tweets", []) + post.get("referenced_posts", [])
    return {reference["id"] for reference in references if reference.get("type") in ("retweeted", "reposted")}


def related_ids(page: Page, ids: set[str]) -> set[str]:
    """Find the ids not yet in `ids` that this page shows to be other versions of those posts, or retweets of them."""
    posts = all_posts(page)
    related = {version for post in posts if not ids.isdisjoint(_versions(post)) for version in _versions(post)}
    for post in posts:
        if any(original in ids or original in related for original in _retweeted(post)):
            related |= _versions(post)
    return related - ids


def without(page: Page, ids: set[str]) -> Page:
    """Copy the page without these posts, their labels and the errors about them."""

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
