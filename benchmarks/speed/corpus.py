"""Large corpora made from real tweets, varied enough that no cache is flattered.

A post joins the halves of two real tweets of one topic and label, and gets a new handle, a new link and typing slips.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.corpora import tweets

_SLIPS_PER_LETTER, _FILE_POSTS = 0.006, 250_000


class Generator:
    def __init__(self, data_folder: Path) -> None:
        posts = tweets(data_folder)
        # Each product is a theme, and so is each run of five SemEval topics.
        topic = posts.groupby("collection").ngroup() // 5
        posts["theme"] = posts["collection"].where(posts["family"] != "semeval", "topics " + topic.astype(str))
        self.posts = posts.sort_values(["theme", "label"], ignore_index=True)
        words = self.posts["text"].str.split()
        self.heads = pa.array([" ".join(each[: len(each) // 2]) for each in words])
        self.tails = pa.array([" ".join(each[len(each) // 2 :]) for each in words])
        groups = self.posts.groupby(["theme", "label"])
        self.group_start = np.arange(len(posts)) - groups.cumcount().to_numpy()
        self.group_size = groups["text"].transform("size").to_numpy()
        self.themes = self.posts["theme"].value_counts().index.tolist()

    def table(self, collections: np.ndarray, seed: int, theme: str | None = None) -> pa.Table:
        random, count = np.random.default_rng(seed), len(collections)
        first = random.choice(self.posts.index[self.posts["theme"] == theme] if theme else self.posts.index, count)
        second = self.group_start[first] + random.integers(self.group_size[first])
        parts = [_invented("@", 9, 0.4, count, random), self.heads.take(first), self.tails.take(second)]
        texts = pc.binary_join_element_wise(
            *parts, _invented("https://t.co/", 10, 0.3, count, random), " ", null_handling="skip"
        )
        moments = pd.Timestamp("2026-03-01", tz="UTC").value // 1000 + random.integers(30 * 86_400, size=count) * 10**6
        return pa.table(
            {
                "collection": pa.array(collections),
                "id": pa.array(random.integers(10**18, 2 * 10**18, count)).cast(pa.string()),
                "created_at": pa.array(moments, pa.timestamp("us", "UTC")),
                "text": _misspelled(texts, random),
                "label": self.posts["label"].to_numpy()[first],
            }
        )

    def write_collections(self, folder: Path, numbers: range, n_posts: int) -> None:
        """A file per collection, each on one theme."""
        folder.mkdir(parents=True, exist_ok=True)
        for number in numbers:
            names, theme = np.full(n_posts, f"collection {number}"), self.themes[number % len(self.themes)]
            pq.write_table(self.table(names, number, theme), folder / f"{number}.parquet")

    def write_targets(self, folder: Path, n_posts: int, shares: dict[str, float]) -> None:
        """Unlabelled posts on all themes, with the collections mixed in every file."""
        folder.mkdir(parents=True, exist_ok=True)
        for number, start in enumerate(range(0, n_posts, _FILE_POSTS)):
            count = min(_FILE_POSTS, n_posts - start)
            names = np.random.default_rng(number).choice(list(shares), count, p=list(shares.values()))
            pq.write_table(self.table(names, 1000 + number).drop_columns("label"), folder / f"{number}.parquet")


def _invented(prefix: str, length: int, share: float, count: int, random: np.random.Generator) -> pa.Array:
    letters = random.integers(ord("a"), ord("z") + 1, (count, length), dtype=np.uint8)
    names = pa.FixedSizeBinaryArray.from_buffers(pa.binary(length), count, [None, pa.py_buffer(letters)])
    whole = pc.binary_join_element_wise(prefix, names.cast(pa.binary()).cast(pa.string()), "")
    return pc.if_else(random.random(count) < share, whole, None)


def _misspelled(texts: pa.Array, random: np.random.Generator) -> pa.Array:
    _, offsets, content = texts.buffers()
    data = np.frombuffer(content, np.uint8).copy()
    places = random.integers(len(data), size=int(len(data) * _SLIPS_PER_LETTER))
    places = places[(data[places] >= ord("a")) & (data[places] <= ord("z"))]
    data[places] = random.integers(ord("a"), ord("z") + 1, len(places))
    return pa.StringArray.from_buffers(len(texts), offsets, pa.py_buffer(data))
