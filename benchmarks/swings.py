"""How `trends/` shows changes in mood, on real days and on planted ones: python -m benchmarks.swings DATA_FOLDER."""

import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd

import tollspark
from benchmarks.corpora import COLUMNS, tweets
from tollspark.session import spark_session

_PLANTED_TARGETS = ["United", "sxsw", "self-driving cars", "gop_debate"]
_CALM_POSTS, _DAY_POSTS = 1000, 300
_NEGATIVE_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
_START = pd.Timestamp("2026-03-01", tz="UTC")


def _real_nights(data: Path) -> list[pd.DataFrame]:
    """Each airline's posts in the order of their writing, cut into days of one size."""
    posts = pd.read_parquet(data / "airlines.parquet").sort_values("created_at")
    day = posts.groupby("collection").cumcount() // _DAY_POSTS
    posts = posts[COLUMNS].assign(created_at=_START + pd.to_timedelta(day, "D"))
    return [posts[posts.groupby(["collection", "created_at"])["id"].transform("size") == _DAY_POSTS]]


def _planted_nights(data: Path) -> list[pd.DataFrame]:
    posts = tweets(data).query("collection in @_PLANTED_TARGETS")[COLUMNS]
    is_calm, days = posts.groupby("collection").cumcount() < _CALM_POSTS, []
    for number, share in enumerate(_NEGATIVE_SHARES, 1):
        for (_, is_negative), own in posts[~is_calm].groupby(["collection", posts["label"] < 0]):
            drawn = own.sample(round(_DAY_POSTS * (share if is_negative else 1 - share)), random_state=number)
            days.append(drawn.assign(id=drawn["id"] + f"/{number}", created_at=_START + pd.Timedelta(days=number)))
    return [posts[is_calm].assign(created_at=_START), pd.concat(days)]


def _describe(nights: list[pd.DataFrame], folder: Path) -> str:
    """The changes of the negative and the positive share on the last night's days."""
    for night in nights:
        night.drop(columns="label").to_parquet(folder / "targets.parquet")
        run = tollspark.run(None, folder / "targets.parquet", folder / "out")
    rows = run.table("trends").to_pandas().query("label_rank != 1")
    true = []
    for row in rows.itertuples():
        first, last = (night[night["collection"] == row.collection] for night in (nights[0], nights[-1]))
        own = last[last["created_at"].dt.date == row.day]
        true.append((own["label"] == row.label_rank - 1).mean() - (first["label"] == row.label_rank - 1).mean())
    figures = {
        "slope": np.polyfit(true, rows["change"], 1)[0],
        "error": np.sqrt(np.mean((rows["change"] - true) ** 2)),
        'error of "no change"': np.sqrt(np.mean(np.square(true))),
        "coverage": ((rows["change_low"] <= true) & (rows["change_high"] >= true)).mean(),
        "width": (rows["change_high"] - rows["change_low"]).mean(),
    }
    return ", ".join(f"{name} {value:.3f}" for name, value in figures.items())


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    spark_session(input_bytes=0)
    for kind, nights in {"Real days": _real_nights(data), "Planted days": _planted_nights(data)}.items():
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{kind}: {_describe(nights, Path(scratch))}")


if __name__ == "__main__":
    main()
