"""The `[collect]` section, and what a run did with each of its queries."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import Field, field_validator, model_validator

from tollspark.core.settings import Settings

# Resuming relies on ids that encode their time, which earlier ids do not.
_EARLIEST = datetime(2010, 11, 5, tzinfo=UTC)
_FINDS_RETWEETS = re.compile(r"(?<![\w-])(?:is:retweet|retweets_of\w*:|from:|list:)")


def folder_name(collection: str) -> str:
    """Encode a collection's name as one visible path component, whatever the name holds."""
    name = quote(collection, safe="")
    return f"%{ord(name[0]):02X}{name[1:]}" if name.startswith((".", "_", "~")) else name


class QuerySettings(Settings):
    """One collection to fetch, by a search or from a list of ids."""

    name: str = Field(min_length=1)
    """The collection that the posts go to."""
    query: str | None = Field(default=None, pattern=r"\S", max_length=4096)
    """A search, in X's query language."""
    ids: str | None = Field(default=None, min_length=1)
    """Instead of a search: a file of post ids, with or without labels."""
    archive: bool = False
    """Search the full archive, not only the last seven days. Needs `start_time`."""
    start_time: datetime | None = None
    """The earliest time to search, inclusive. UTC unless it has an offset."""
    end_time: datetime | None = None
    """Where the search ends, exclusive. Without it, each run fetches what is new."""
    retweet_originals: bool | None = None
    """Also buy referenced posts, which hold the full text of retweets. Unset: wherever retweets can come."""

    @property
    def buys_originals(self) -> bool:
        """Whether referenced posts are asked for. X leaves retweets out of a search by keywords alone."""
        if self.retweet_originals is not None:
            return self.retweet_originals
        return self.query is None or ("-is:retweet" not in self.query and bool(_FINDS_RETWEETS.search(self.query)))

    @field_validator("start_time", "end_time")
    @classmethod
    def _whole_utc_seconds(cls, time: datetime | None) -> datetime | None:
        if time is None:
            return None
        time = time.replace(microsecond=0, tzinfo=time.tzinfo or UTC)
        if time < _EARLIEST:
            raise ValueError(f"times before {_EARLIEST:%Y-%m-%d} are not supported; choose a later one")
        return time.astimezone(UTC)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.name.strip() or len(folder_name(self.name)) > 240:
            raise ValueError(f"the name {self.name!r} is blank or too long for a folder; choose another")
        if (self.query is None) == (self.ids is None):
            raise ValueError(f"{self.name!r} needs either `query` or `ids`, and not both")
        if self.ids and (self.archive or self.start_time or self.end_time):
            raise ValueError(f"{self.name!r} is an id list; remove `archive`, `start_time` and `end_time`")
        if self.archive and not self.start_time:
            raise ValueError(f"{self.name!r} searches the archive; add a `start_time`")
        if self.start_time and self.end_time and self.start_time >= self.end_time:
            raise ValueError(f"{self.name!r} must have its `start_time` before its `end_time`")
        return self


class CollectSettings(Settings):
    """The queries to fetch from the X API, and the limits on spending and waiting."""

    queries: tuple[QuerySettings, ...] = ()
    """One entry per collection."""
    budget_usd: float = Field(default=5.0, ge=0)
    """The most that one run may spend, over all queries."""
    usd_per_post: float = Field(default=0.005, gt=0)
    """X's price for a returned post, and for a call that counts recent posts. Counting the archive costs two."""
    timeout_seconds: float = Field(default=30.0, gt=0, le=120)
    """How long to wait for a connection, or for more of a reply."""
    retries: int = Field(default=4, ge=0, le=20)
    """Further attempts at a request after a timeout, a server error or a rate limit."""
    max_wait_seconds: float = Field(default=960.0, ge=0)
    """The longest wait for a rate limit to reset. A longer one stops the query until the next run."""
    api_url: str = "https://api.x.com"
    """Where requests, and so the token, are sent."""

    @field_validator("queries")
    @classmethod
    def _distinct_names(cls, queries: tuple[QuerySettings, ...]) -> tuple[QuerySettings, ...]:
        # Some file systems ignore letter case.
        names = [query.name.lower() for query in queries]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two queries are named {name!r}, letter case aside; rename one")
        return queries

    @field_validator("api_url")
    @classmethod
    def _keeps_the_token_private(cls, url: str) -> str:
        parts = urlsplit(url)
        loopback = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
        if not parts.hostname or "@" in parts.netloc or not (parts.scheme == "https" or loopback):
            raise ValueError("use an https:// address without a user or password (http:// only for loopback)")
        return url.rstrip("/")


@dataclass
class Outcome:
    """One collection's status and counts. `reason` says why it is not up to date."""

    collection: str
    status: Literal["up to date", "budget spent", "failed", "refused"] = "up to date"
    reason: str = ""
    posts: int = 0
    """Results stored by this run, or in a dry run still to be fetched."""
    counted: bool = True
    """False where a dry run could not learn the number of posts."""
    partial_errors: int = 0
    warnings: list[str] = field(default_factory=list)
