"""Whether `trends/` shows planted swings at their size, and none in a calm week: python -m benchmarks.swings DATA."""

import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd

import tollspark
from benchmarks.corpora import COLUMNS, tweets
from tollspark.session import spark_session

_TARGETS = ["United", "sxsw", "self-driving cars", "gop_debate"]
_ANCHOR_POSTS, _DAY_POSTS, _LABELS = 1000, 300, 100
_NEGATIVE_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
_START = pd.Timestamp("2026-03-01", tz="UTC")


def _day(posts: pd.DataFrame, number: int, negative: float | None) -> pd.DataFrame:
    """A day's posts, drawn so that this share is negative, or else at random."""
    if negative is None:
        drawn = posts.sample(_DAY_POSTS, random_state=number)
    else:
        counts = np.round(_DAY_POSTS * np.array([1 - negative, negative])).astype(int)
        parts = posts.groupby(posts["label"] < 0)
        drawn = pd.concat(part.sample(counts[int(is_negative)], random_state=number) for is_negative, part in parts)
    return drawn.assign(id=drawn["id"] + f"/{number}", created_at=_START + pd.Timedelta(days=number))


def _nights(targets: pd.DataFrame) -> dict[str, pd.DataFrame]:
    is_first = targets.groupby("collection").cumcount() < _ANCHOR_POSTS
    later = [posts for _, posts in targets[~is_first].groupby("collection")]
    return {
        "first": targets[is_first].assign(created_at=_START),
        "swings": pd.concat(_day(one, day, share) for one in later for day, share in enumerate(_NEGATIVE_SHARES, 1)),
        "calm": pd.concat(_day(one, day, None) for one in later for day in range(10, 16)),
    }


def _negative_days(run: tollspark.Run, posts: pd.DataFrame, first: pd.DataFrame) -> pd.DataFrame:
    true = (posts["label"] < 0).groupby([posts["collection"], posts["created_at"].dt.date.rename("day")]).mean()
    rows = run.table("trends").to_pandas().query("label_rank == 0").join(true.rename("true"), on=["collection", "day"])
    anchors = (first["label"] < 0).groupby(first["collection"]).mean()
    return rows.assign(true_change=rows["true"] - rows["collection"].map(anchors))


def _describe(rows: pd.DataFrame) -> str:
    slopes = [np.polyfit(own["true"], own["share"], 1)[0] for _, own in rows.groupby("collection")]
    figures = {
        "slope": np.mean(slopes),
        "error": (rows["share"] - rows["true"]).abs().mean(),
        "coverage": rows["true"].between(rows["low"], rows["high"]).mean(),
        "width": (rows["high"] - rows["low"]).mean(),
        "coverage of the change": rows["true_change"].between(rows["change_low"], rows["change_high"]).mean(),
        "its width": (rows["change_high"] - rows["change_low"]).mean(),
    }
    return ", ".join(f"{name} {value:.2f}" for name, value in figures.items())


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--cache", type=click.Path(path_type=Path), help="Keep reusable work here.")
def main(data: Path, cache: Path | None) -> None:
    spark_session(input_bytes=0)
    posts = tweets(data)
    is_target = posts["collection"].isin(_TARGETS)
    nights = _nights(posts[is_target][COLUMNS])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        posts[~posts["family"].isin(posts[is_target]["family"])][COLUMNS].to_parquet(folder / "sources.parquet")
        nights["first"].groupby("collection").head(_LABELS)[COLUMNS].to_parquet(folder / "labels.parquet")
        for name, night in nights.items():
            night.drop(columns="label").to_parquet(folder / f"{name}.parquet")
        config = {"run": {"cache": str(cache or folder / "cache")}, "labels": {"random": True}}

        def run(night: str, output: str, **options: object) -> pd.DataFrame:
            inputs = folder / "sources.parquet", folder / f"{night}.parquet", folder / output
            return _negative_days(tollspark.run(*inputs, config=config, **options), nights[night], nights["first"])

        for output, labels in (("No labels", []), (f"{_LABELS} labels", [folder / "labels.parquet"])):
            run("first", output, labels=labels)
            print(f"{output}: {_describe(run('swings', output))}")
            calm = run("calm", output)
            false = (calm["change_low"] > 0) | (calm["change_high"] < 0)
            print(f"  calm days: {false.sum()} of {len(calm)} show a change, largest {calm['change'].abs().max():.2f}")
        crisis = nights["swings"]["created_at"] == _START + pd.Timedelta(days=len(_NEGATIVE_SHARES))
        nights["crisis"] = nights["swings"][crisis]
        nights["crisis"].drop(columns="label").to_parquet(folder / "crisis.parquet")
        rows = run("crisis", output, refit=True)
        print(
            "Refitted on the worst day alone, with those labels:",
            rows[["share", "low", "high"]].mean().round(2).to_dict(),
        )


if __name__ == "__main__":
    main()
