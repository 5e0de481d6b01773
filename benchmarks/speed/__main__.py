"""python -m benchmarks.speed DATA_FOLDER [PART ...]. Run it on an idle machine."""

import tempfile
from pathlib import Path

import click

from benchmarks.speed import jobs, scoring, toll

PARTS = {
    "sample": jobs.sample,
    "toll": toll.toll,
    "semeval": jobs.semeval,
    "paper-size": jobs.paper_size,
    "nights": jobs.nights,
    "scoring": scoring.scoring,
    "listening": scoring.listening,
    "routes": scoring.routes,
}


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--scale", default=1.0, help="A factor on the size of generated corpora. The bars are for 1.")
@click.option("--work", type=click.Path(path_type=Path), help="Keep generated corpora here, for reuse.")
def main(data: Path, parts: tuple[str, ...], scale: float, work: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        work = (work or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        for name, part in PARTS.items():
            if name in parts or not parts:
                part(data.resolve(), work, scale)


if __name__ == "__main__":
    main()
