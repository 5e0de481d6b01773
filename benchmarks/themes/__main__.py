"""python -m benchmarks.themes DATA_FOLDER [PART ...]"""

import click
import pandas as pd

from benchmarks.themes import cost, plantings, quality

PARTS = {
    "words": quality.words,
    "encoder": quality.encoder,
    "stability": quality.stability,
    "names": quality.names,
    "planted": plantings.planted,
    "calm": plantings.calm,
    "cost": cost.cost,
}


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(data: str, parts: tuple[str, ...]) -> None:
    with pd.option_context("display.max_colwidth", None, "display.precision", 3):
        for name in parts or PARTS:
            print(f"{name}\n{PARTS[name](data).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
