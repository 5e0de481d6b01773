"""`tollspark collect`: fetch the configured queries from the X API."""

import time
from collections import deque
from typing import TYPE_CHECKING

import click

from tollspark.cli.options import with_config
from tollspark.collect.api import AccountStopped, Api, ApiFailure, BudgetSpent, Clock, Refused, has_token, read_token
from tollspark.collect.hydrate import Hydration
from tollspark.collect.search import Search
from tollspark.collect.settings import CollectSettings, Outcome
from tollspark.collect.storage import Folder
from tollspark.core.errors import EXIT_SOME_TARGETS_FAILED, EXIT_USAGE, InputError

_Task = Search | Hydration

if TYPE_CHECKING:
    from tollspark.collect.settings import CollectSettings, Outcome
    from tollspark.config import Config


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


@click.command("collect")
@click.option("--output", required=True, metavar="DIR", help="Where the collections are kept, from run to run.")
@click.option("--dry-run", is_flag=True, help="Estimate the cost and store nothing. X bills each counting call.")
@with_config
def collect_command(config: "Config", output: str, dry_run: bool) -> None:
    """Fetch posts from the X API, within a budget.

    The queries come from [[collect.queries]] in the configuration, and the token from X_BEARER_TOKEN.
    """

    try:
        outcomes, billed = (estimate if dry_run else collect)(config.collect, output)
    except OSError as error:
        raise InputError(
            f"Cannot use {error.filename or output}: {error.strerror or error}. Check the path, its permissions and "
            "the free space. The next run continues from the last saved page."
        ) from None
    (_show_estimate if dry_run else _show_run)(outcomes, config.collect)
    click.echo(f"Spent at most {_dollars(billed, config.collect)} of the ${config.collect.budget_usd:,.3f} budget.")
    for outcome in outcomes:
        for message in filter(None, [outcome.reason, *outcome.warnings]):
            click.echo(f"{outcome.collection}: {message}", err=True)
    statuses = {outcome.status for outcome in outcomes}
    if statuses & {"failed", "refused"}:
        raise SystemExit(EXIT_USAGE if statuses == {"refused"} else EXIT_SOME_TARGETS_FAILED)


def _dollars(posts: int, settings: "CollectSettings") -> str:
    return f"${posts * settings.usd_per_post:,.3f}"


def _show_run(outcomes: list["Outcome"], settings: "CollectSettings") -> None:
    for outcome in outcomes:
        errors = f", {outcome.partial_errors:,} unavailable" if outcome.partial_errors else ""
        click.echo(f"{outcome.collection}: {outcome.posts:,} new posts{errors}; {outcome.status}")


def _show_estimate(outcomes: list["Outcome"], settings: "CollectSettings") -> None:
    from tollspark.collect.api import worst_cost_of_result

    least = most = 0
    for outcome, query in zip(outcomes, settings.queries, strict=True):
        worst = outcome.posts * worst_cost_of_result(query)
        least, most = least + outcome.posts, most + worst
        if outcome.counted:
            click.echo(f"{query.name}: {outcome.posts:,} posts to fetch, {_cost(outcome.posts, worst, settings)}")
        else:
            click.echo(f"{query.name}: not counted{'' if outcome.reason else ', since X_BEARER_TOKEN is not set'}")
    if any(outcome.counted for outcome in outcomes):
        click.echo(f"Estimate for the {least:,} counted posts: {_cost(least, most, settings)}")
    if most * settings.usd_per_post > settings.budget_usd:
        click.echo("That can exceed the budget. A run then stops short, and the next one continues.")


def _cost(least: int, most: int, settings: "CollectSettings") -> str:
    ceiling = f" (up to {_dollars(most, settings)} with referenced posts)" if most > least else ""
    return _dollars(least, settings) + ceiling
