"""Accuracy against the share of posts that the encoder reads, on each suite's targets of 1,000 posts or more."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.corpora import SUITES
from benchmarks.encoders.common import cached_vectors, parser_for
from tollspark.config import load_config
from tollspark.encoder.runtime import EncoderSpec
from tollspark.model.batch import Batch, Spec
from tollspark.model.views.base import ENCODER
from tollspark.training.in_memory import learn_in_memory

_MIN_POSTS, _SAMPLE_SHARE = 1000, 0.05
SHARES = (0, 0.05, 0.2, 0.35, 0.5, 1)


class _EmbeddedBatch(Batch):
    """Every share reads some of the same posts, so the encoder runs once."""

    def __init__(self, texts: list[str], vectors: np.ndarray) -> None:
        super().__init__(texts)
        self._vectors = vectors

    def read(self, spec: Spec, rows: np.ndarray) -> np.ndarray:
        return self._vectors[rows]


def settings_for(share: float, n_posts: int, model: str) -> list[str]:
    """These targets are small, so the sample shrinks to stay a small part of them. None read: no encoder."""
    if share == 0:
        return []
    budget = (share - _SAMPLE_SHARE) / (1 - _SAMPLE_SHARE)
    return [
        f"encoder.model={model}",
        f"encoder.target_posts={int(_SAMPLE_SHARE * n_posts)}",
        f"encoder.budget={budget}",
    ]


def scored(
    sources: pd.DataFrame, targets: pd.DataFrame, model: str, cache: str, settings: list[str]
) -> Iterator[tuple[float, pd.DataFrame]]:
    scale = np.unique(sources["label"])
    labelled = {
        name: (list(one["text"]), np.searchsorted(scale, one["label"])) for name, one in sources.groupby("collection")
    }
    spec = EncoderSpec.of(load_config(None, [*settings, f"encoder.model={model}"]).encoder)
    for name, posts in targets.groupby("collection"):
        if len(texts := list(posts["text"])) < _MIN_POSTS:
            continue
        batch = _EmbeddedBatch(texts, cached_vectors(cache, spec, texts))
        for share in SHARES:
            method = load_config(None, settings + settings_for(share, len(texts), model)).method()
            learned = learn_in_memory(labelled, {name: texts}, len(scale), method, cache, n_threads=1)[name]
            found = learned.predict(batch)
            yield share, posts.assign(predicted=scale[found.ranks], read=found.scored_by == ENCODER)


def plot(curves: dict[str, np.ndarray], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(curves) + 1, 3.3), layout="constrained")
    for axes, (name, points) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        axes.plot(100 * points[:, 0], points[:, 1], marker="o", label="least sure first")
        axes.plot(100 * points[[0, -1], 0], points[[0, -1], 1], ":", color="grey", label="gain in proportion")
        axes.set(
            title=name, xlabel="posts read by the encoder (%)", ylabel=SUITES[name].metric.__name__.replace("_", " ")
        )
        axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--plot", help="a PNG file to write")
    arguments, curves = parser.parse_args(), {}
    for name in arguments.suites:
        parts = defaultdict(list)
        for fold in SUITES[name].folds(arguments.data):
            for share, rows in scored(*fold, arguments.model, arguments.cache, arguments.set):
                parts[share].append(rows)
        wholes = [pd.concat(parts[share]) for share in SHARES]
        curves[name] = points = np.array([(rows["read"].mean(), SUITES[name].figure(rows)) for rows in wholes])
        for read, figure in points:
            kept = (figure - points[0, 1]) / (points[-1, 1] - points[0, 1])
            print(f"{name}: {read:.0%} read, {figure:.3f}, {kept:.0%} of the gain", flush=True)
        kept = (np.interp(0.2, *points.T) - points[0, 1]) / (points[-1, 1] - points[0, 1])
        print(f"{name}: interpolated to exactly a fifth, {kept:.0%} of the gain")
    if arguments.plot:
        plot(curves, arguments.plot)


if __name__ == "__main__":
    main()
