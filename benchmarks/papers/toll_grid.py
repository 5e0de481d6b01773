"""The TOLL paper's experiment: balanced error over a grid of source and target class ratios."""

import functools
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks import corpora
from benchmarks.papers import toll_baselines as baselines
from benchmarks.papers.protocol import Unit, paper_method
from tollspark.core.settings import TollSettings
from tollspark.learn.metrics import balanced_mae, confusion
from tollspark.learn.toll import TOLL

SOURCE_RATIOS, TARGET_RATIOS = (0.2, 0.4, 0.6, 0.8), (0.3, 0.5)
SOURCE_POSTS, TARGET_POSTS = 400, 300
RECUT = "MCC, re-cut"


@dataclass(frozen=True)
class Domains:
    """Collections on one scale of an even length, whose upper half counts as positive."""

    corpus: str
    posts: pd.DataFrame

    @functools.cached_property
    def rows(self) -> sparse.csr_matrix:
        terms = TfidfVectorizer(ngram_range=(1, 2), stop_words="english", min_df=3, sublinear_tf=True)
        return terms.fit_transform(self.posts["text"])

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        return np.unique(self.posts["label"].to_numpy(int), return_inverse=True)[1]

    @property
    def names(self) -> list[str]:
        return sorted(set(self.posts["collection"]))

    def draw(self, name: str, n_posts: int, ratio: float, generator: np.random.Generator) -> np.ndarray:
        """Row numbers in random order: this share positive, and the classes of each half equal."""
        half = (self.ranks.max() + 1) // 2
        inside = (self.posts["collection"] == name).to_numpy()
        drawn = [
            generator.choice(np.flatnonzero(inside & (self.ranks == rank)), round(n_posts * share / half), False)
            for rank, share in enumerate([1 - ratio] * half + [ratio] * half)
        ]
        return generator.permutation(np.concatenate(drawn))


def units(data_folder: Path, n_draws: int) -> Iterator[Unit]:
    tasks = []
    for corpus in ("amazon4", "spam"):
        domains = Domains(corpus, corpora.load(data_folder, corpus))
        tasks += [(domains, name) for name in domains.names]
    for pair in (("comp", "rec"), ("comp", "sci"), ("rec", "sci")):
        domains = Domains("newsgroups", corpora.newsgroup_domains(data_folder, *pair))
        tasks.append((domains, domains.names[-1]))
    for draw, (domains, target) in itertools.product(range(n_draws), tasks):
        yield f"{target} draw {draw}", functools.partial(run_draw, domains, target, draw)


def run_draw(domains: Domains, target: str, draw: int) -> list[dict]:
    """Every cell of the grid, once. Four-star data also serves with two classes, from the same posts."""
    generator, settings = np.random.default_rng([draw, zlib.crc32(target.encode())]), paper_method().toll
    others, longest = [name for name in domains.names if name != target], domains.ranks.max() + 1
    sources = {
        ratio: [domains.draw(name, SOURCE_POSTS, ratio, generator) for name in others] for ratio in SOURCE_RATIOS
    }
    results = []
    for target_ratio in TARGET_RATIOS:
        posts = domains.draw(target, TARGET_POSTS, target_ratio, generator)
        clusters = baselines.lg_mmc(domains.rows[posts], settings.band, settings.cost)
        for source_ratio, drawn in sources.items():
            cell = Cell(domains.rows, drawn, posts)
            for n_classes in sorted({2, int(longest)}):
                ranks = domains.ranks * n_classes // longest
                answers = cell.answers(ranks, n_classes, settings)
                if n_classes == 2:
                    answers["LG-MMC"] = [clusters, 1 - clusters]
                place = {"task": f"{domains.corpus}, K = {n_classes}", "target": target, "draw": draw}
                place |= {"source_ratio": source_ratio, "target_ratio": target_ratio}
                for method, options in answers.items():
                    errors = [balanced_mae(confusion(ranks[posts], labels, n_classes)) for labels in options]
                    results.append(place | {"method": method, "error": min(errors)})
    return results


class Cell:
    """One draw of the sources and the target, with the work that needs no labels done once."""

    def __init__(self, rows: sparse.csr_matrix, sources: list[np.ndarray], target: np.ndarray) -> None:
        # The solvers' time grows with the width, and most terms are in none of these posts.
        used = np.unique(rows[np.concatenate([*sources, target])].indices)
        self.rows, self.sources, self.target = rows[:, used], sources, target
        self.matched = []
        for source in sources:
            both, size = baselines.dense_equivalent(rows[np.concatenate([source, target])]), len(source)
            self.matched.append((baselines.kmm_weights(both, size), baselines.transfer_components(both, size)))

    def answers(self, ranks: np.ndarray, n_classes: int, settings: TollSettings) -> dict[str, list[np.ndarray]]:
        """Each method's labels. Where there are several, the paper credits the method with the best."""
        target = self.rows[self.target]

        def fit(posts: np.ndarray, weights: np.ndarray | None = None) -> baselines.OrdinalSVM:
            return baselines.OrdinalSVM(self.rows[posts], ranks[posts], n_classes, weights)

        by_size = [
            [fit(np.concatenate(subset)) for subset in itertools.combinations(self.sources, size + 1)]
            for size in range(len(self.sources))
        ]
        scores = np.array([svm.scores(target) for svm in itertools.chain(*by_size)])
        answers = {
            "1S-SVM": [svm.predict(target) for svm in by_size[0]],
            "2S-SVM": [svm.predict(target) for svm in by_size[1]],
            "MCC": [by_size[-1][0].predict(target)],
            "KMM": [],
            "TCA": [],
            "TOLL": [TOLL(n_classes, band=settings.band, cost=settings.cost).fit(target, scores).labels_],
            RECUT: [baselines.equal_classes(scores[-1], n_classes)],
        }
        for source, (weights, components) in zip(self.sources, self.matched, strict=True):
            answers["KMM"].append(fit(source, weights).predict(target))
            svm = baselines.OrdinalSVM(components[: len(source)], ranks[source], n_classes)
            answers["TCA"].append(svm.predict(components[len(source) :]))
        return answers
