"""How well themes match the airline complaints' reasons, how stable they are, and how they read."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.corpora import load
from tollspark.core.settings import RECOMMENDED_MODEL, EncoderSettings, ThemeSettings
from tollspark.encoder.runtime import EncoderSpec
from tollspark.learn.terms import read_terms
from tollspark.learn.themes import fit_themes, keyword_themes
from tollspark.model.themes import Themes
from tollspark.spark.themes import themes_for
from tollspark.text.tokens import tokenize
from tollspark.training.sample import Sample

SEEDS = range(5)
READ = {"apps": ["netflix", "spotify"], "products": ["sxsw", "self-driving cars"], "amazon12": ["baby"]}


def themes_of(name: str, texts: list[str], before: Themes | None = None, seed: int = 0) -> Themes:
    """As a run would fit or keep them."""
    return themes_for(name, Sample.of(texts).in_seeded_order(seed), before, ThemeSettings(), seed, "run")


def names_of(themes: Themes, texts: list[str]) -> np.ndarray:
    return np.array(themes.labels)[themes.assign(tokenize(texts))[0]]


def agreement(themes: np.ndarray, reasons: np.ndarray) -> dict[str, float]:
    """`other` counts as one more cluster."""
    purity = pd.crosstab(themes, reasons).max(axis=1).sum() / len(reasons)
    return {"nmi": normalized_mutual_info_score(reasons, themes), "purity": purity, "other": np.mean(themes == "other")}


def _complaints(data_folder: str) -> tuple[list[str], np.ndarray]:
    posts = load(data_folder, "airlines").query("label == -1")
    return posts["text"].tolist(), posts["reason"].to_numpy()


def _over_seeds(fits: Iterator[Themes], texts: list[str], reasons: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(agreement(names_of(one, texts), reasons) for one in fits).agg(["mean", "min", "max"])


def words(data_folder: str) -> pd.DataFrame:
    texts, reasons = _complaints(data_folder)
    return _over_seeds((themes_of("airlines", texts, seed=seed) for seed in SEEDS), texts, reasons)


def encoder(data_folder: str) -> pd.DataFrame:
    """With the recommended encoder, frozen."""
    texts, reasons = _complaints(data_folder)
    distinct = Sample.of(texts).in_seeded_order(0).texts.to_pylist()
    vectors = EncoderSpec.of(EncoderSettings(model=RECOMMENDED_MODEL)).read(distinct)
    own, terms = keyword_themes(ThemeSettings()), read_terms(distinct, ["airlines"])
    return _over_seeds((fit_themes(own, terms, 12, seed, vectors) for seed in SEEDS), texts, reasons)


def stability(data_folder: str) -> pd.DataFrame:
    """The share of a night's posts whose theme is the same under the next night's themes."""
    rows = []
    for name, posts in load(data_folder, "airlines").groupby("collection"):
        days = posts["created_at"].dt.date
        for feed, chosen in (("all so far", days.le), ("one day", days.eq)):
            nights = [texts for day in sorted(set(days)) if len(texts := posts["text"][chosen(day)].tolist()) >= 30]
            themes = themes_of(name, nights[0])
            for last, tonight in itertools.pairwise(nights):
                before, themes = names_of(themes, last), themes_of(name, tonight, themes)
                rows.append({"feed": feed, "kept": np.mean(before == names_of(themes, last))})
    by_feed = pd.DataFrame(rows).groupby("feed")["kept"]
    return by_feed.agg(["mean", "min", "count"]).assign(nights_under_90=by_feed.agg(lambda kept: (kept < 0.9).sum()))


def names(data_folder: str) -> pd.Series:
    """For a person to read."""
    found = {}
    for corpus, collections in READ.items():
        posts = load(data_folder, corpus)
        for name in collections:
            found[name] = " | ".join(themes_of(name, posts["text"][posts["collection"] == name].tolist()).names)
    return pd.Series(found)
