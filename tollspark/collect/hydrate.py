"""Looking up a list of ids. The stored pages are the record of progress, so the list may be edited between runs."""

from collections import deque
from itertools import islice

from tollspark.collect.api import Api, ApiFailure, content_parameters
from tollspark.collect.budget import worst_cost_of_result
from tollspark.collect.clock import Clock
from tollspark.collect.id_list import read_id_list
from tollspark.collect.outcome import Outcome
from tollspark.collect.pages import Page, error_id, results
from tollspark.collect.settings import QuerySettings
from tollspark.collect.storage import Collection, Folder

_GONE = ("resource-not-found", "not-authorized-for-resource", "resource-unavailable")


def _resolved_ids(page: Page) -> set[str]:
    """Ids that need not be asked for again: returned, deleted or protected."""
    gone = [error for error in page.get("errors", []) if str(error.get("type")).endswith(_GONE)]
    return {post["id"] for post in results(page)} | set(map(error_id, gone))


class Hydration:
    """The task of fetching the posts that one query's id list names, a page at a time."""

    def __init__(self, query: QuerySettings, folder: Folder, clock: Clock) -> None:
        self._query, self._folder, self._clock = query, folder, clock
        self.collection, self.outcome = Collection.named(folder, query.name, {"ids": True}), Outcome(query.name)
        listed = read_id_list(str(query.ids))
        self._labels = listed.labels
        self._waiting: deque[str] = deque()
        self._unanswered = 0
        if listed.conflicts:
            self.outcome.warnings.append(
                f"{len(listed.conflicts)} ids, such as {min(listed.conflicts)}, have different labels in "
                f"{query.ids}, so they get none."
            )

    def prepare(self) -> None:
        """Finish an interrupted save, update the stored labels from the list, and queue the ids still missing."""
        self.collection.finish_saving()
        self._waiting = deque(self._missing(relabel=True))

    def step(self, api: Api) -> bool:
        """Fetch and store one page. Return False once there is no more."""
        if not self._waiting:
            if self._unanswered:
                raise ApiFailure(f"X gave no final answer for {self._unanswered} ids. The next run asks again.")
            return False
        ids = list(islice(self._waiting, api.budget.page_size(self._query, 1, 100)))
        request = {"ids": ",".join(ids)} | content_parameters(self._query)
        page = api.get("/2/tweets", request, len(ids) * worst_cost_of_result(self._query))
        self.outcome.posts += self.collection.save({"served": self._clock.time()}, page, self._labels_of(page))
        self.outcome.partial_errors += len(page.get("errors", []))
        self._unanswered += len(set(ids) - _resolved_ids(page))
        for _ in ids:
            self._waiting.popleft()
        return True

    def count(self, api: Api | None) -> int | None:
        """Count the listed ids that are neither stored, gone nor purged. This needs no request."""
        return len(self._missing(relabel=False))

    def _labels_of(self, page: Page) -> dict[str, str]:
        stored = page.get("tollspark", {}).get("labels", {})
        labels = {post["id"]: self._labels.get(post["id"], stored.get(post["id"])) for post in results(page)}
        return {post_id: label for post_id, label in labels.items() if label}

    def _missing(self, relabel: bool) -> list[str]:
        settled = self._folder.purged | _resolved_ids(self.collection.state.get("pending", {}))
        for path in self.collection.page_files():
            pages = self._folder.read_pages(path)
            settled.update(*map(_resolved_ids, pages))
            if relabel and any(self._labels_of(page) != page["tollspark"].get("labels", {}) for page in pages):
                for page in pages:
                    page["tollspark"]["labels"] = self._labels_of(page)
                self._folder.write_pages(path, pages)
        return [post_id for post_id in self._labels if post_id not in settled]
