"""What a language model's budget buys, on its recorded answers: python -m benchmarks.answers DATA_FOLDER."""

import tempfile
from pathlib import Path

import click
import pandas as pd
from sklearn.metrics import f1_score

import tollspark
from tollspark.config import load_config
from tollspark.core.scale import STARTER_SCALE
from tollspark.core.settings import RECOMMENDED_MODEL
from tollspark.session import spark_session

_OTHER_POSTS = 1000
RECORDED: dict[str, str] = {}
"""By each text as the job reads it."""


def answer(texts: list[str], _question: object) -> list[str | None]:
    return [RECORDED.get(text) for text in texts]


def _macro_f1(rows: pd.DataFrame) -> float:
    own = (f1_score(one["label"] + 1, one["label_rank"], average="macro") for _, one in rows.groupby("collection"))
    return pd.Series(own, dtype=float).mean()


def measure(
    posts: pd.DataFrame, others: pd.DataFrame, budgets: list[int], settings: list[str], folder: Path
) -> pd.DataFrame:
    """A first night for each budget. That of 0 comes first, and shows how the texts are read."""
    found = []
    for budget in (0, *budgets):
        llm = [f"llm.function={__name__}:answer", f"llm.posts={budget}", "output.report=false"]
        config = load_config(None, [f"run.cache={folder / 'cache'}", *llm, *settings]).model_dump(exclude_unset=True)
        run = tollspark.run(None, posts[["collection", "id", "text"]], folder / str(budget), config=config)
        scores = run.table("scores", ["collection", "id", "text", "label_rank", "scored_by"]).to_pandas()
        rows = posts.drop(columns="text").merge(scores, on=["collection", "id"])
        labels = (STARTER_SCALE.values[one + 1] for one in rows["answer"].astype(int))
        RECORDED.update(zip(rows["text"], labels, strict=True))
        later = pd.concat(
            own.assign(label_rank=run.model(name).predict(own["text"])["label_rank"].to_numpy())
            for name, own in others.groupby("collection")
        )
        found.append((budget, *map(_macro_f1, (rows, rows[rows["scored_by"] != "llm"], later))))
    return pd.DataFrame(found, columns=["answers", "all posts", "unanswered posts", "other posts"]).set_index("answers")


def plot(figures: dict[str, pd.DataFrame], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 4.4), layout="constrained")
    axes = figure.subplots()
    for (mode, table), colour in zip(figures.items(), ("#0072B2", "#D55E00"), strict=False):
        for (posts, values), line in zip(table.items(), ("-", ":", "--"), strict=True):
            axes.plot(values, line, color=colour, marker="o", markersize=4, label=f"{mode}: {posts}")
    axes.set(xlabel="Answers for a target of 2,000 posts", ylabel="Macro-F1 against people's labels")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--budget", "budgets", multiple=True, type=int, default=(100, 400, 1000, 1500, 2000), help="Repeats.")
@click.option("--accurate", is_flag=True, help="Also measure with the recommended encoder.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE")
@click.option("--plot", "picture", type=click.Path(path_type=Path), help="Draw the figures in this file.")
def main(data: Path, budgets: list[int], accurate: bool, settings: list[str], picture: Path | None) -> None:
    spark_session(input_bytes=0)
    posts, figures = pd.read_parquet(data / "answers.parquet"), {}
    others = pd.read_parquet(data / "products.parquet")
    others = others[others["collection"].isin(posts["collection"]) & ~others["text"].isin(posts["text"])]
    others = others.groupby("collection").head(_OTHER_POSTS)
    for mode, own in (
        {"Words": []} | ({"--accurate": [f"encoder.model={RECOMMENDED_MODEL}"]} if accurate else {})
    ).items():
        with tempfile.TemporaryDirectory() as scratch:
            figures[mode] = measure(posts, others, budgets, [*own, *settings], Path(scratch))
        print(f"{mode}\n{figures[mode].round(3)}", flush=True)
    if picture:
        plot(figures, picture)


if __name__ == "__main__":
    main()
