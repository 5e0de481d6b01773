"""The MSIDA paper's experiments: each target is adapted to on a pool of posts, and tested on others."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import corpora
from benchmarks.papers.msida_baselines import Thesaurus, svm_log_odds
from benchmarks.papers.protocol import MSIDA_ALONE, Unit, paper_method
from tollspark.learn.metrics import confusion, macro_f1
from tollspark.learn.msida import MSIDA
from tollspark.model.decisions import decide
from tollspark.text.features import N_FEATURES
from tollspark.text.product import ColumnIndex
from tollspark.training.profiles import plan_members, profile_of
from tollspark.training.sample import Collection, Sample
from tollspark.training.word_classifier import scaled_columns, train_classifier

POOL_POSTS, MIN_TEST_POSTS, MAX_TEST_POSTS = 1600, 400, 2000
RANDOM_DRAWS = 3
THRESHOLDS = (0.0, 0.2, 0.5, 0.8, 0.95, 0.99)
TUNED_THRESHOLDS = (0.2, 0.5, 0.8)
TUNING_TARGETS = {"amazon12": ("baby", "software"), "products": ("apple 2011", "microsoft 2011")}
REPRESENTATIONS = {"sfa": "SFA", "mvpca": "MVPCA", "common": "common features"}


def units(data_folder: Path) -> Iterator[Unit]:
    four, products = corpora.binary_amazon4(data_folder), corpora.load(data_folder, "products")
    sizes = products["collection"].value_counts()
    reviews = pd.concat([four, corpora.load(data_folder, "amazon12")], ignore_index=True)
    for target in sorted(sizes.index[sizes >= POOL_POSTS + MIN_TEST_POSTS]):
        yield f"tweets {target}", functools.partial(run_target, "tweets", products, target, [])
    for target in (names := sorted(set(four["collection"]))):
        yield f"reviews {target}", functools.partial(run_target, "reviews", reviews, target, names)


def tuning_units(data_folder: Path) -> Iterator[Unit]:
    """The evidence for the thresholds in conf/paper.toml, from collections that are never a tested target."""
    for corpus, targets in TUNING_TARGETS.items():
        for target in targets:
            yield target, functools.partial(run_tuning, corpora.load(data_folder, corpus), target)


def run_tuning(posts: pd.DataFrame, target: str) -> list[dict]:
    study, rows = Study(posts, target), []
    for first, later in itertools.product(TUNED_THRESHOLDS, repeat=2):
        labels = study.msida(study.members(study.chosen), first_threshold=first, later_threshold=later)
        figure = macro_f1(confusion(study.test.labels, labels, study.n_classes))
        rows.append({"target": target, "first": first, "later": later, "figure": figure})
    return rows


def run_target(corpus: str, posts: pd.DataFrame, target: str, usual_sources: Sequence[str]) -> list[dict]:
    study = Study(posts, target)
    answers = [*study.baselines(), *study.selections(), *study.variants(), *study.threshold_curves()]
    if others := [name for name in usual_sources if name != target]:
        answers.append(("MSIDA, the other three domains", study.msida(study.members(others))))
    place = {"corpus": corpus, "target": target, "truth": _digits(study.test.labels)}
    place |= {"chosen": study.chosen, "similar": study.choose("similar")}
    return [place | {"method": method, "predicted": _digits(labels)} for method, labels in answers]


def _digits(ranks: np.ndarray) -> str:
    return "".join(map(str, ranks))


def _endings(texts: pd.Series) -> pd.Series:
    """The two review corpora differ in case, spacing and titles, so a copy is known by its last letters."""
    return texts.str[-200:].str.lower().str.replace("[^a-z]", "", regex=True).str[-100:]


Answers = Iterator[tuple[str, np.ndarray]]


class Study:
    """One target. Members' outputs cover its pool and then its test posts, and are kept for all variants."""

    def __init__(self, posts: pd.DataFrame, target: str) -> None:
        scale, ranks = np.unique(posts["label"].to_numpy(int), return_inverse=True)
        posts = posts.assign(label=ranks).sample(frac=1, random_state=0)
        own = posts[posts["collection"] == target]
        rest = posts[~_endings(posts["text"]).isin(set(_endings(own["text"])))]
        n_pool = min(POOL_POSTS, len(own) - MIN_TEST_POSTS)
        self.n_classes, self.method = len(scale), paper_method(*MSIDA_ALONE)

        self.labelled_pool = Collection.of(list(own["text"][:n_pool]), own["label"][:n_pool])
        self.pool = replace(self.labelled_pool, labels=np.zeros(0, np.int64))
        test = own[n_pool : n_pool + MAX_TEST_POSTS]
        self.test = Collection.of(list(test["text"]), test["label"])
        self.rows = sparse.vstack([self.pool.rows, self.test.rows], format="csr")
        columns, scales = scaled_columns(self.pool.rows)
        self.vocabulary_rows = ColumnIndex.of(columns, N_FEATURES).select(self.rows, scales)

        heads = rest.groupby("collection").head(POOL_POSTS).groupby("collection")
        samples = {name: Sample.of(list(part["text"]), part["label"]) for name, part in heads}
        self.sources = {name: sample.collection() for name, sample in samples.items()}
        self.profiles = {name: profile_of(sample, self.n_classes) for name, sample in samples.items()}
        self.profile = profile_of(Sample.of(list(own["text"][:n_pool])), self.n_classes)
        self.member: Callable[[str, str], np.ndarray] = functools.cache(self._member)
        self.chosen = self.choose("greedy")

    def choose(self, strategy: str, seed: int = 0) -> list[str]:
        settings = self.method.selection.model_copy(update={"strategy": strategy})
        return [
            name for (name,) in plan_members(self.profiles, self.profile, settings, self.method.members, seed).groups
        ]

    def _member(self, source: str, representation: str) -> np.ndarray:
        settings = self.method.members.model_copy(update={"representation": representation})
        return train_classifier([self.sources[source]], self.n_classes, settings, self.pool)[0].log_odds(self.rows)

    def members(self, sources: Sequence[str], representation: str = "scl") -> np.ndarray:
        return np.array([self.member(source, representation) for source in sources])

    def averaged(self, log_odds: np.ndarray) -> np.ndarray:
        return decide(log_odds.mean(axis=0)[len(self.pool) :])

    def unadapted(self, sources: Sequence[Collection], test: Collection) -> np.ndarray:
        return decide(train_classifier(sources, self.n_classes, self.method.members)[0].log_odds(test.rows))

    def msida(self, log_odds: np.ndarray, **changes: float) -> np.ndarray:
        settings, size = self.method.msida.model_copy(update=changes), len(self.pool)
        parameters = settings.model_dump(exclude={"enabled", "folds"})
        fitted = MSIDA(n_folds=settings.folds, **parameters).fit(self.vocabulary_rows[:size], log_odds[:, :size])
        return fitted.predict(self.vocabulary_rows[size:], log_odds[:, size:])

    def baselines(self) -> Answers:
        chosen = [self.sources[name] for name in self.chosen]
        yield "In-domain", self.unadapted([self.labelled_pool], self.test)
        for method, representation in (("Most similar source", "none"), ("SCL", "scl"), ("SFA", "sfa")):
            yield method, self.averaged(self.members(self.chosen[:1], representation))
        thesaurus = Thesaurus(chosen, self.pool, self.n_classes)
        yield "Sentiment thesaurus", self.unadapted(list(map(thesaurus.expand, chosen)), thesaurus.expand(self.test))
        yield "All source classifiers", self.averaged(self.members(self.chosen))
        yield "All source data", self.unadapted(chosen, self.test)
        yield "Every candidate source, pooled", self.unadapted(list(self.sources.values()), self.test)

    def selections(self) -> Answers:
        greedy, similar = self.msida(self.members(self.chosen)), self.choose("similar")
        yield "MSIDA", greedy
        yield "MSIDA, most similar source", self.msida(self.members(self.chosen[:1]))
        yield "MSIDA, similar K", greedy if similar == self.chosen else self.msida(self.members(similar))
        yield "MSIDA, complementary K", self.msida(self.members(self.choose("complementary")))
        for draw in range(RANDOM_DRAWS):
            # The seed differs between targets, or all would draw nearly the same sources.
            seed = int(self.pool.keys[draw]) % 2**31
            yield "MSIDA, random K", self.msida(self.members(self.choose("random", seed)))

    def variants(self) -> Answers:
        for representation, name in REPRESENTATIONS.items():
            yield f"MSIDA on {name}", self.msida(self.members(self.chosen, representation))
        svms = [
            svm_log_odds(self.sources[name], self.pool, self.rows, self.n_classes, self.method.members)
            for name in self.chosen
        ]
        for kernel in svms[0]:
            yield f"MSIDA, {kernel} SVMs", self.msida(np.array([outputs[kernel] for outputs in svms]))

    def threshold_curves(self) -> Answers:
        for name in ("first_threshold", "later_threshold"):
            for value in THRESHOLDS:
                if value != getattr(self.method.msida, name):
                    yield f"{name}={value}", self.msida(self.members(self.chosen), **{name: value})
