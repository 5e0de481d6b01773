"""Recent and full-archive search, resumable at any page.

Results come newest first, so a search works down through a window: from the time it was opened to the newest post
of the window before. Only when it reaches the bottom does the next window open.
"""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from tollspark.collect.api import Api, ApiFailure, Clock, Refused, content_parameters, worst_cost_of_result
from tollspark.collect.settings import Outcome, QuerySettings
from tollspark.collect.storage import Collection, Folder, Page, first_id_at, n_unavailable, results, time_of

_WEEK = 7 * 86400
# X searches up to 30 seconds ago; the rest allows for clocks that differ.
_MARGIN = 60
_SMALLEST_PAGE = 10


@dataclass
class _Window:
    top: float
    """Everything before this time is stored, once the window is done."""
    newest: int | None = None
    oldest: int | None = None
    too_old: bool = False
    """X refused the lower bound as beyond recent search."""
    continuation: dict[str, Any] | None = None
    """The last request, to be repeated with its `next_token`."""


def _stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"


class Search:
    """The task of fetching one query's new results, resumed from the collection's saved state."""

    def __init__(self, query: QuerySettings, folder: Folder, clock: Clock) -> None:
        self._query, self._clock = query, clock
        self._start = query.start_time.timestamp() if query.start_time else None
        self._end = query.end_time.timestamp() if query.end_time else float("inf")
        self._endpoint = "all" if query.archive else "recent"
        source = {"query": query.query, "start_time": self._start and _stamp(self._start)}
        self.collection, self.outcome = Collection.named(folder, query.name, source), Outcome(query.name)

        state, now = self.collection.state, clock.time()
        self._since_id = int(state["since_id"]) if state.get("since_id") else None
        # Without a start, the oldest hour is left unpromised: it slides out of reach while the first run pages.
        self._bottom: float = state.get("complete_until") or self._start or now - _WEEK + 3600
        self._resumed = bool(state.get("window"))
        self._window = _Window(**state["window"]) if self._resumed else _Window(min(now - _MARGIN, self._end))
        self._restarted_at: object = ()
        self._tokens_seen: set[str] = set()

    def prepare(self) -> None:
        """Finish the save that an earlier run was killed in, if there is one."""
        self.collection.finish_saving()

    def step(self, api: Api) -> bool:
        """Fetch and store one page. Return False once there is no more."""
        if self._has_nothing_left():
            return False
        if self._is_out_of_reach():
            return self._close({})
        request = self._next_request(api)
        worst_cost = int(request["max_results"]) * worst_cost_of_result(self._query)
        try:
            page = api.get(f"/2/tweets/search/{self._endpoint}", request, worst_cost)
        except Refused as refusal:
            self._recover(refusal, request)
            return True
        return self._store(page, request)

    def count(self, api: Api | None) -> int | None:
        """Ask X how many results are still to be fetched. Without an `api`, give None unless there are none."""
        if self._has_nothing_left():
            return 0
        if api is None:
            return None
        total = 0 if self._is_out_of_reach() else self._count_window(api)
        if self._resumed:
            self._open_next_window()
            total += self.count(api) or 0
        return total

    def _count_window(self, api: Api) -> int:
        total, cost = 0, 2 if self._query.archive else 1
        paging: dict[str, str] = {}
        while True:
            request = {"query": str(self._query.query), "granularity": "day"} | self._bounds() | paging
            try:
                meta = api.get(f"/2/tweets/counts/{self._endpoint}", request, cost)["meta"]
            except Refused as refusal:
                if not self._is_stale(refusal, request):
                    raise
                self._window.too_old = True
                continue
            total += meta.get("total_tweet_count", meta.get("total_post_count", 0))
            if not meta.get("next_token"):
                return total
            paging = {"next_token": meta["next_token"]}

    def _has_nothing_left(self) -> bool:
        if self._resumed:
            return False
        not_begun = self._start is not None and self._start >= self._window.top
        return not_begun or self.collection.state.get("complete_until", 0) >= self._end

    def _horizon(self) -> float:
        return 0 if self._query.archive else self._clock.time() - _WEEK

    def _is_out_of_reach(self) -> bool:
        window = self._window
        stale_place = window.oldest is not None and window.too_old and time_of(window.oldest) <= self._horizon()
        return stale_place or window.top <= self._horizon()

    def _next_request(self, api: Api) -> dict[str, str]:
        size = api.budget.page_size(self._query, _SMALLEST_PAGE, 500 if self._query.archive else 100)
        last = self._window.continuation
        # A token is only good with identical parameters. Otherwise paging starts afresh, below the oldest post.
        if last and last["settings"] == self._paging_settings():
            last_size = int(last["request"]["max_results"])
            # A small page left by the end of the last budget is not kept up through a whole new one.
            if size // 2 < last_size <= size:
                return last["request"]
        request = {"query": str(self._query.query), "max_results": str(size)}
        return request | content_parameters(self._query) | self._bounds()

    def _paging_settings(self) -> list[Any]:
        return [self._endpoint, self._query.buys_originals]

    def _bounds(self) -> dict[str, str]:
        """Times or ids, never both: X has refused the mixture."""
        window = self._window
        since_id = None if window.too_old else self._since_id
        start = self._start if self._start and self._start > self._horizon() and not window.too_old else None
        # X refuses an end in the last 10 seconds, and by default stops 30 seconds ago.
        end = self._end if self._end <= self._clock.time() - 20 else None
        if since_id is None and window.oldest is None:
            return {name: _stamp(time) for name, time in (("start_time", start), ("end_time", end)) if time}
        since_id = since_id or (first_id_at(start) - 1 if start else None)
        until_id = window.oldest or (first_id_at(end) if end else None)
        return {name: str(bound) for name, bound in (("since_id", since_id), ("until_id", until_id)) if bound}

    def _is_stale(self, refusal: Refused, request: dict[str, str]) -> bool:
        named = refusal.parameters | ({"since_id"} if "id created after" in str(refusal) else set())
        return not self._query.archive and bool(named & {"since_id", "start_time"} & request.keys())

    def _recover(self, refusal: Refused, request: dict[str, str]) -> None:
        window = self._window
        window.continuation = None
        if self._is_stale(refusal, request):
            window.too_old = True
        elif "next_token" in request and self._restarted_at != window.oldest:
            self._restarted_at = window.oldest
        elif window.oldest and not window.too_old and time_of(window.oldest) <= self._horizon():
            window.too_old = True
        else:
            raise refusal

    def _store(self, page: Page, request: dict[str, str]) -> bool:
        window = self._window
        floor, ceiling = self._since_id or 0, window.oldest or float("inf")
        if "data" in page:
            page = page | {"data": [post for post in results(page) if floor < int(post["id"]) < ceiling]}
        if ids := [int(post["id"]) for post in results(page)]:
            window.newest, window.oldest = window.newest or max(ids), min(ids)
            self._tokens_seen.clear()
        self.outcome.partial_errors += n_unavailable(page)
        token = page["meta"].get("next_token")
        if not token:
            return self._close(page)
        if token in self._tokens_seen:
            raise ApiFailure("X keeps sending the same page. Run again later.")
        self._tokens_seen.add(token)
        window.continuation = {"settings": self._paging_settings(), "request": request | {"next_token": token}}
        self._save(page, {"window": asdict(window), "complete_until": self._bottom})
        return True

    def _close(self, page: Page) -> bool:
        window, resumed = self._window, self._resumed
        gaps = self.collection.state.get("gaps", [])
        reached = min(self._horizon(), window.top, time_of(window.oldest) if window.oldest else window.top)
        if reached > self._bottom:
            start, end = _stamp(self._bottom), _stamp(reached)
            gaps = [*gaps, {"start_time": start, "end_time": end}]
            self.outcome.warnings.append(
                f"Gap: any posts from {start} to {end} had left recent search's seven days. "
                "A query with `archive = true` and those times can fetch them."
            )
        self._open_next_window()
        since_id = self._since_id and str(self._since_id)
        self._save(page, {"window": None, "since_id": since_id, "complete_until": window.top, "gaps": gaps})
        return resumed

    def _open_next_window(self) -> None:
        self._since_id, self._bottom = self._window.newest or self._since_id, self._window.top
        self._window, self._resumed = _Window(min(self._clock.time() - _MARGIN, self._end)), False
        self._tokens_seen.clear()

    def _save(self, page: Page, changes: dict[str, Any]) -> None:
        self.outcome.posts += self.collection.save(changes | {"served": self._clock.time()}, page)
