"""Accuracy and trust on the suites, through the real job: python -m benchmarks.accuracy DATA_FOLDER [SUITE ...]."""

import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import tollspark
from benchmarks.corpora import SUITES, Suite
from tollspark.config import load_config
from tollspark.core.settings import Method
from tollspark.learn import metrics
from tollspark.model.batch import Batch
from tollspark.model.decisions import decide
from tollspark.pipeline.measures import in_domain, vader
from tollspark.session import spark_session
from tollspark.store.run import RunFolder
from tollspark.training.label_sheet import choose_posts
from tollspark.training.sample import Collection, Sample
from tollspark.training.word_classifier import train_classifier

_LARGE_COLLECTION = 500


class Fold:
    """One fold's files, and its runs."""

    def __init__(self, sources: pd.DataFrame, targets: pd.DataFrame, folder: Path, settings: list[str]) -> None:
        folder.mkdir()
        self.folder, self.truth = folder, targets
        self.config = load_config(None, ["output.report=false", *settings]).model_dump(exclude_unset=True)
        self.scale = np.unique((sources if len(sources) else targets)["label"])
        self.sources = folder / "sources.parquet" if len(sources) else None
        sources.to_parquet(folder / "sources.parquet")
        targets.drop(columns="label").to_parquet(folder / "targets.parquet")

    def run(self, name: str, labels: list[Path]) -> tollspark.Run:
        targets = self.folder / "targets.parquet"
        return tollspark.run(self.sources, targets, self.folder / name, labels=labels, config=self.config)

    def posts(self, run: tollspark.Run) -> pd.DataFrame:
        scores = run.table("scores", ["collection", "id", "label_rank", "confidence", "scored_by"]).to_pandas()
        return self.truth.merge(scores.assign(predicted=self.scale[scores["label_rank"]]), on=["collection", "id"])

    def targets(self, run: tollspark.Run) -> Iterator[dict]:
        """How true each target's shares and expected accuracy were."""
        shares, posts = run.table("shares").to_pandas(), self.posts(run)
        for row in run.table("summary").to_pylist():
            own, estimate = (table[table["collection"] == row["collection"]] for table in (posts, shares))
            true = np.array([(own["label"] == label).mean() for label in self.scale[estimate["label_rank"]]])
            accuracy = (own["label"] == own["predicted"]).mean()
            yield {
                "trust": row["trust"],
                "classes": len(self.scale),
                "accuracy": accuracy,
                "share error": metrics.share_error(true, estimate["share"].to_numpy()),
                "coverage": np.mean((estimate["low"] <= true) & (true <= estimate["high"])),
                "width": np.mean(estimate["high"] - estimate["low"]),
                "overclaim": row["expected_accuracy"] - accuracy,
                "accuracy in range": row["accuracy_low"] <= accuracy <= row["accuracy_high"],
            }

    def with_baselines(self, run: tollspark.Run, cross_validate: bool) -> pd.DataFrame:
        posts = self.posts(run)
        posts["pooled"] = self.scale[run.model(pooled=True).predict(posts["text"].tolist())["label_rank"].to_numpy()]
        posts["VADER"] = posts["in-domain"] = self.scale[vader(posts["text"].tolist(), len(self.scale))]
        posts["scikit-learn"] = posts["VADER"] if self.sources is None else self._plain(posts["text"])
        for _, own in posts.groupby("collection") if cross_validate else ():
            sample = Sample.of(own["text"].tolist(), np.searchsorted(self.scale, own["label"]))
            ranks = in_domain(sample, Batch(sample.texts), len(self.scale), Method())
            posts.loc[own.index, "in-domain"] = self.scale[ranks]
        return posts

    def _plain(self, texts: pd.Series) -> np.ndarray:
        """What a team would otherwise write."""
        sources = pd.read_parquet(self.sources)
        plain = make_pipeline(
            TfidfVectorizer(min_df=2, ngram_range=(1, 2), sublinear_tf=True),
            LogisticRegression(C=2, max_iter=500, class_weight="balanced"),
        )
        return plain.fit(sources["text"], sources["label"]).predict(texts)

    def with_labels(self, first: tollspark.Run, count: int) -> tuple[pd.DataFrame, list[dict]]:
        """Label what `tollspark sample` asks for, and run again. Only the other posts are judged."""
        names = (self.truth["collection"] + "\x1f" + self.truth["id"]).str.encode("utf-8")
        truth = dict(zip((hashlib.sha256(name).hexdigest()[:16] for name in names), self.truth["label"], strict=True))
        chosen = choose_posts(RunFolder(first.path), count // 2, count // 2)
        rows = [(one.collection, id_, text, truth[id_[-16:]]) for one in chosen for id_, _, text in one.rows]
        sheet = pd.DataFrame(rows, columns=["collection", "id", "text", "label"])
        spelled = dict(zip(self.scale, first.scale, strict=True))  # Without sources, the run's classes are words.
        sheet.assign(label=sheet["label"].map(spelled)).to_csv(self.folder / "labels.csv", index=False)
        run = self.run(f"labels-{count}", [self.folder / "labels.csv"])
        posts = self.posts(run).query("scored_by != 'given'")
        posts = posts.merge(self.posts(first)[["collection", "id", "predicted"]].rename(columns={"predicted": "none"}))
        posts["alone"] = posts["none"]
        for name, given in sheet.groupby("collection"):
            training = Collection.of(given["text"].tolist(), np.searchsorted(self.scale, given["label"]))
            alone, own = train_classifier([training], len(self.scale), Method().members)[0], posts["collection"] == name
            posts.loc[own, "alone"] = self.scale[
                decide(alone.log_odds(Collection.of(posts["text"][own].tolist()).rows))
            ]
        return posts, list(self.targets(run))


def _figures(suite: Suite, posts: pd.DataFrame, columns: dict[str, str]) -> str:
    return ", ".join(
        f"{name} {suite.figure(posts.assign(predicted=posts[column])):.3f}" for name, column in columns.items()
    )


def _means(targets: list[dict]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in _measures(targets).mean().items())


def _measures(targets: list[dict]) -> pd.DataFrame:
    return pd.DataFrame(targets).set_index(["classes", "trust"])


def _by_trust(targets: list[dict]) -> str:
    groups = _measures(targets).groupby(["classes", "trust"])
    table = groups.mean().assign(collections=groups.size(), **{"least accuracy": groups["accuracy"].min()})
    return table.round(3).to_string()


def _worst_loss(posts: pd.DataFrame) -> str:
    f1 = SUITES["tweets-new"].figure
    gains = {
        name: f1(own) - f1(own.assign(predicted=own["pooled"]))
        for name, own in posts.groupby("collection")
        if len(own) >= _LARGE_COLLECTION
    }
    return f"{min(gains.values()):+.3f} ({min(gains, key=gains.__getitem__)})" if gains else "no large collection"


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", metavar="[SUITE]...", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--labels", "counts", multiple=True, type=int, help="Also give this many labels per target. Repeats.")
@click.option("--in-domain", "cross_validate", is_flag=True, help="Also cross-validate on each target's own labels.")
@click.option("--cache", type=click.Path(path_type=Path), help="Keep reusable work here.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="As for `tollspark run`. Repeats.")
def main(
    data: Path,
    names: tuple[str, ...],
    counts: tuple[int, ...],
    cross_validate: bool,
    cache: Path | None,
    overrides: tuple[str, ...],
) -> None:
    spark_session(input_bytes=0)
    everywhere: list[dict] = []
    for name in names or SUITES:
        suite = SUITES[name]
        with tempfile.TemporaryDirectory() as scratch:
            place = Path(scratch)
            settings = [f"run.cache={cache or place / 'cache'}", *overrides]
            folds = [Fold(*fold, place / str(n), settings) for n, fold in enumerate(suite.folds(data))]
            runs = [(fold, fold.run("out", [])) for fold in folds]
            posts = pd.concat([fold.with_baselines(run, cross_validate) for fold, run in runs])
            targets = [row for fold, run in runs for row in fold.targets(run)]
            everywhere += targets
            methods = {"tollspark": "predicted"} | {
                one: one for one in ["pooled", "scikit-learn", "VADER", *["in-domain"] * cross_validate]
            }
            error = metrics.calibration_error(
                posts["confidence"].to_numpy(), (posts["label"] == posts["predicted"]).to_numpy()
            )
            print(f"{name}, {suite.metric.__name__}: {_figures(suite, posts, methods)}")
            print(f"  worst change in macro-F1 against pooled: {_worst_loss(posts)}")
            print(f"  {_means(targets)}, calibration error {error:.3f}", flush=True)
            for count in counts:
                results = [fold.with_labels(run, count) for fold, run in runs]
                methods = {"tollspark": "predicted", "without them": "none", "trained on them alone": "alone"}
                print(f"  {count} labels: {_figures(suite, pd.concat([posts for posts, _ in results]), methods)}")
                print(f"    {_means([row for _, rows in results for row in rows])}", flush=True)
    print(f"All {len(everywhere)} collections: {_means(everywhere)}")
    print(_by_trust(everywhere))


if __name__ == "__main__":
    main()
