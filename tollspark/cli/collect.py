"""`tollspark collect`: fetch the configured queries from the X API."""

from typing import TYPE_CHECKING

import click

from tollspark.cli.options import with_config
from tollspark.core.errors import EXIT_SOME_TARGETS_FAILED, EXIT_USAGE, InputError

if TYPE_CHECKING:
    from tollspark.collect.settings import CollectSettings, Outcome
    from tollspark.config import Config


@click.command("collect")
@click.option("--output", required=True, metavar="DIR", help="Where the collections are kept, from run to run.")
@click.option("--dry-run", is_flag=True, help="Estimate the cost and store nothing. X bills each counting call.")
@with_config
def collect_command(config: "Config", output: str, dry_run: bool) -> None:
    """Fetch posts from the X API, within a budget.

    The queries come from [[collect.queries]] in the configuration, and the token from X_BEARER_TOKEN.
    """
    from tollspark.collect.collector import collect, estimate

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
