"""One run over all queries, for real or dry."""

import time
from collections import deque

from tollspark.collect.api import AccountStopped, Api, ApiFailure, BudgetSpent, Clock, Refused, has_token, read_token
from tollspark.collect.hydrate import Hydration
from tollspark.collect.search import Search
from tollspark.collect.settings import CollectSettings, Outcome
from tollspark.collect.storage import Folder
from tollspark.core.errors import InputError

_Task = Search | Hydration


def collect(settings: CollectSettings, output: str, clock: Clock = time) -> tuple[list[Outcome], int]:
    """Fetch what is missing. Returns each collection's outcome, and the most that was billed, in posts."""
    _require_queries(settings)
    token, folder = read_token(), Folder(output)
    with folder.locked(clock.time), Api(settings, token, clock) as api:
        tasks = _tasks(settings, folder, clock)
        for task in tasks:
            task.prepare()
        # A page each in turn, longest unserved first, so that a busy query cannot starve the rest.
        queue = deque(sorted(tasks, key=lambda task: task.collection.state.get("served", 0)))
        while queue:
            task = queue.popleft()
            try:
                if task.step(api):
                    queue.append(task)
            except AccountStopped as failure:
                for stopped in (task, *queue):
                    _record_failure(stopped.outcome, failure)
                break
            except (ApiFailure, BudgetSpent) as failure:
                _record_failure(task.outcome, failure)
        return [task.outcome for task in tasks], api.budget.spent


def estimate(settings: CollectSettings, output: str, clock: Clock = time) -> tuple[list[Outcome], int]:
    """Count what `collect` would fetch, and write nothing. Searches are counted only if there is a token."""
    _require_queries(settings)
    tasks = _tasks(settings, Folder(output), clock)
    if not has_token():
        return [_count(task, None) for task in tasks], 0
    with Api(settings, read_token(), clock) as api:
        return [_count(task, api) for task in tasks], api.budget.spent


def _require_queries(settings: CollectSettings) -> None:
    if not settings.queries:
        raise InputError(
            "There is nothing to collect. Give --config a file with a [[collect.queries]] table that has a `name`, "
            "and a `query` or `ids`."
        )


def _tasks(settings: CollectSettings, folder: Folder, clock: Clock) -> list[_Task]:
    return [(Hydration if query.ids else Search)(query, folder, clock) for query in settings.queries]


def _count(task: _Task, api: Api | None) -> Outcome:
    count = None
    try:
        count = task.count(api)
    except (ApiFailure, BudgetSpent) as failure:
        _record_failure(task.outcome, failure)
    task.outcome.posts, task.outcome.counted = count or 0, count is not None
    return task.outcome


def _record_failure(outcome: Outcome, failure: Exception) -> None:
    if isinstance(failure, BudgetSpent):
        outcome.status = "budget spent"
        outcome.reason = "Another request could exceed `collect.budget_usd`. The next run continues from here."
    else:
        outcome.status, outcome.reason = "refused" if isinstance(failure, Refused) else "failed", str(failure)
