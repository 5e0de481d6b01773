"""The exports that `v2/nights` was made of, and those of the night after."""

from tests.pipeline.feed import numbered, post, text_of, without


def exports(feed, night):
    """Ten new posts with row numbers; a folder that gains an edit; and ten posts without ids, some with an author."""
    edited = [post(100, text=text_of(100, 1))] if night else [post(n) for n in range(100, 110)]
    nameless = without("id", [post(n, author=f"user {n}" * (n % 2)) for n in range(200, 210)])
    paths = [
        feed.export("numbered.csv", numbered(map(post, range(10 * night, 10 * night + 10)))),
        feed.export(f"edited/{min(night, 1)}.csv", edited).parent,
        feed.export("nameless.csv", nameless),
    ]
    return [part for path in paths for part in ("--targets", path)]
