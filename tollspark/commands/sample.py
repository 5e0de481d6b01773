"""`tollspark sample`: the posts worth labelling."""

import click

from tollspark.commands.options import Repeated, inputs_of, run_option
from tollspark.core.errors import InputError
from tollspark.core.messages import printable

_COUNT = click.IntRange(0, 2000)


@click.command("sample")
@run_option
@click.option("--output", required=True, metavar="FILE", help="A .csv or .xlsx file.")
@click.option("--random", "n_random", type=_COUNT, default=50, show_default=True, help="Random posts per target.")
@click.option(
    "--informative", "n_informative", type=_COUNT, default=50, show_default=True, help="Doubtful posts per target."
)
@click.option("--target-collections", multiple=True, metavar="GLOB", help="Sample only these. Repeats.")
@click.option("--labels", multiple=True, metavar="PATH", help="Leave out the posts that this file labels. Repeats.")
def command(
    run_path: str, output: str, n_random: int, n_informative: int, target_collections: Repeated, labels: Repeated
) -> None:
    """Write posts to label, for `tollspark run --labels`.

    The random ones correct the shares, and the informative ones teach the model most.
    """
    from tollspark.commands.terminal import print_table
    from tollspark.labelling.choosing import choose_posts
    from tollspark.labelling.labels import read_labels
    from tollspark.labelling.scores import settings_of
    from tollspark.labelling.sheet import require_replaceable, write_sheet
    from tollspark.store.output import find_run

    if n_random + n_informative == 0:
        raise InputError("--random and --informative are both 0. Ask for some posts.")
    run = find_run(run_path)
    require_replaceable(output)
    done = read_labels(inputs_of("labels", labels), settings_of(run)) if labels else []
    chosen = choose_posts(run, n_random, n_informative, target_collections, done)
    if not any(one.rows for one in chosen):
        raise InputError(f"Nothing is left to label in {run.folder}: its posts have labels, or another language.")
    write_sheet(output, chosen, run.scale.values)
    print_table(
        ["target", "random", "informative"],
        ([one.collection, one.n_random, len(one.rows) - one.n_random] for one in chosen),
    )
    click.echo(printable(f"Wrote {output}. Fill in `label` with one of: {', '.join(map(str, run.scale.values))}."))
    click.echo(printable(f"Then add to the next `tollspark run`, whose output folder keeps them: --labels {output}"))
