"""The public corpora, and the suites of folds that accuracy is measured on.

A data folder holds one Parquet file per corpus, with the columns collection, id, text and label.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tollspark.core.errors import InputError
from tollspark.learn import metrics

COLUMNS = ["collection", "id", "text", "label"]
Fold = tuple[pd.DataFrame, pd.DataFrame]


def load(data_folder: str | Path, corpus: str) -> pd.DataFrame:
    path = Path(data_folder) / f"{corpus}.parquet"
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name a data folder that holds it, with {', '.join(COLUMNS)}.")
    return pd.read_parquet(path)


def tweets(data_folder: str | Path) -> pd.DataFrame:
    """The product collections and SemEval's topics, on one scale of three classes."""
    topics = load(data_folder, "semeval2016")
    topics["label"], topics["family"] = np.sign(topics["label"]), "semeval"
    return pd.concat([load(data_folder, "products"), topics], ignore_index=True)


def binary_amazon4(data_folder: str | Path) -> pd.DataFrame:
    reviews = load(data_folder, "amazon4")
    return reviews.assign(label=np.where(reviews["label"] > 3, 1, -1))


def newsgroup_domains(data_folder: str | Path, first: str, second: str) -> pd.DataFrame:
    """Four domains, each the i-th group of both categories. The label is 1 for the second category."""
    posts = load(data_folder, "newsgroups")
    posts = posts[posts["label"].isin([first, second])]
    places = {
        group: f"{first}-{second} {place}"
        for _, groups in posts.groupby("label")["collection"]
        for place, group in enumerate(sorted(set(groups)), 1)
    }
    return posts.assign(collection=posts["collection"].map(places), label=(posts["label"] == second).astype(int))


def _hold_out(posts: pd.DataFrame, column: str, groups: Iterable[Sequence[str]]) -> Iterator[Fold]:
    for group in groups:
        is_target = posts[column].isin(group)
        yield posts[~is_target], posts[is_target]


def _each_in_turn(posts: pd.DataFrame) -> Iterator[Fold]:
    return _hold_out(posts, "collection", ([name] for name in sorted(set(posts["collection"]))))


def _new_families(data_folder: str | Path) -> Iterator[Fold]:
    halves = ["airline", "sxsw_brands", "weather"], ["sanders", "self_driving", "gop_debate"]
    return _hold_out(tweets(data_folder), "family", halves)


def _sibling_airlines(data_folder: str | Path) -> Iterator[Fold]:
    halves = ["United", "JetBlue", "US Airways"], ["American", "Southwest", "Virgin America"]
    return _hold_out(tweets(data_folder), "collection", halves)


def _first(posts: pd.DataFrame, count: int) -> pd.DataFrame:
    return posts[posts.groupby("collection").cumcount() < count]


def _no_sources(data_folder: str | Path) -> Iterator[Fold]:
    products = load(data_folder, "products")
    yield products[:0], _first(products, 300)


def _search_results(data_folder: str | Path) -> Iterator[Fold]:
    posts = load(data_folder, "mentions").dropna(subset="label").astype({"label": int})
    yield posts[:0], posts


def _only_airlines(data_folder: str | Path) -> Iterator[Fold]:
    for others, airlines in _hold_out(load(data_folder, "products"), "family", [["airline"]]):
        yield airlines, _first(others, 1500)


def _later_years(data_folder: str | Path) -> Iterator[Fold]:
    later = [load(data_folder, "vaccines").assign(collection="vaccines"), load(data_folder, "dynasent")]
    yield tweets(data_folder), _first(pd.concat(later), 2000)


def _other_languages(data_folder: str | Path) -> Iterator[Fold]:
    yield tweets(data_folder), _first(load(data_folder, "languages"), 600)


def _alternate_apps(data_folder: str | Path) -> Iterator[Fold]:
    reviews = _first(load(data_folder, "apps"), 3000)
    return _hold_out(reviews, "collection", [sorted(set(reviews["collection"]))[::2]])


def _semeval_test(data_folder: str | Path) -> Iterator[Fold]:
    return _hold_out(load(data_folder, "semeval2016"), "split", [["2016test"]])


def _skewed_amazon4(data_folder: str | Path) -> Iterator[Fold]:
    reviews = load(data_folder, "amazon4")
    reviews["place"] = reviews.groupby(["collection", "label"]).cumcount()
    for sources, targets in _each_in_turn(reviews):
        per_star = sources["label"].map({1: 240, 2: 240, 4: 60, 5: 60})
        yield sources[sources["place"] < per_star], targets[targets["place"] < 120]


def _amazon12_thirds(data_folder: str | Path) -> Iterator[Fold]:
    reviews = load(data_folder, "amazon12")
    names = sorted(set(reviews["collection"]))
    return _hold_out(reviews, "collection", (names[start::3] for start in range(3)))


def _newsgroup_pairs(data_folder: str | Path) -> Iterator[Fold]:
    for pair in (("comp", "rec"), ("comp", "sci"), ("rec", "sci")):
        yield from _each_in_turn(newsgroup_domains(data_folder, *pair))


def _confusion(rows: pd.DataFrame) -> np.ndarray:
    scale, ranks = np.unique(np.array([rows["label"].tolist(), rows["predicted"].tolist()]), return_inverse=True)
    truth, predicted = ranks.reshape(2, -1)
    return metrics.confusion(truth, predicted, len(scale))


@dataclass(frozen=True)
class Suite:
    description: str
    split: Callable[[str | Path], Iterator[Fold]]
    metric: Callable[[np.ndarray], float]

    def folds(self, data_folder: str | Path) -> Iterator[Fold]:
        """(sources, targets), both labelled. No source keeps a text that a target of its fold holds."""
        for sources, targets in self.split(data_folder):
            unseen = sources[~sources["text"].isin(set(targets["text"]))]
            yield unseen[COLUMNS].reset_index(drop=True), targets[COLUMNS].reset_index(drop=True)

    def figure(self, rows: pd.DataFrame) -> float:
        """Over the targets of all folds, with a `predicted` column.

        Balanced MAE is taken over all rows, as SemEval does; the other metrics are a mean over collections.
        """
        if self.metric is metrics.balanced_mae:
            return self.metric(_confusion(rows))
        return float(np.mean([self.metric(_confusion(posts)) for _, posts in rows.groupby("collection")]))


SUITES = {
    "untuned": Suite("Posts on AI coding tools, with no sources. Never tune on it", _search_results, metrics.macro_f1),
    "day-one": Suite("Product tweets, with no sources at all", _no_sources, metrics.macro_f1),
    "narrow": Suite("Tweets on other products, from airline tweets alone", _only_airlines, metrics.macro_f1),
    "modern": Suite("Vaccine tweets of 2021 and hard sentences, from older tweets", _later_years, metrics.macro_f1),
    "languages": Suite("Tweets in seven languages, from English ones", _other_languages, metrics.macro_f1),
    "apps": Suite("Five stars; five apps' reviews from five others'", _alternate_apps, metrics.balanced_mae),
    "tweets-new": Suite("Product tweets, with no source of the same family", _new_families, metrics.macro_f1),
    "tweets-sibling": Suite("Three airlines, with three others among the sources", _sibling_airlines, metrics.macro_f1),
    "semeval2016": Suite("SemEval-2016 task 4 on five points: its test topics", _semeval_test, metrics.balanced_mae),
    "amazon4": Suite(
        "Each of four review domains from the rest",
        lambda folder: _each_in_turn(binary_amazon4(folder)),
        metrics.accuracy,
    ),
    "amazon4-skewed": Suite("Four stars; sources 20% positive, targets 50%", _skewed_amazon4, metrics.balanced_mae),
    "amazon12": Suite("Four of twelve review domains at a time", _amazon12_thirds, metrics.accuracy),
    "newsgroups": Suite("Two categories; each pair of groups from three others", _newsgroup_pairs, metrics.accuracy),
    "spam": Suite(
        "Each inbox from the other two", lambda folder: _each_in_turn(load(folder, "spam")), metrics.accuracy
    ),
}
