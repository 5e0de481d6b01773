"""How much of the encoder's gain is kept when it reads only some posts.

The encoder reads a sample of each target, and is distilled into the word model on it. Only the other posts are judged,
as they are nearly all of a large corpus. A target that has under 500 of those is left out.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import Fold
from benchmarks.corpora import SUITES
from benchmarks.encoders.common import cached_vectors, parser_for
from tollspark.model.batch import Batch, Spec
from tollspark.model.predictor import Predictor
from tollspark.session import spark_session
from tollspark.store.models import Models
from tollspark.store.run import RunFolder

_MIN_JUDGED = 500
BUDGETS = (0, 0.05, 0.2, 0.5, 1)


class _CachedBatch(Batch):
    """Its vectors come from the cache, so a second measurement does not run the encoder."""

    def __init__(self, texts: list[str], cache: str) -> None:
        super().__init__(texts)
        self._texts, self._cache = texts, cache

    def read(self, spec: Spec, rows: np.ndarray) -> np.ndarray:
        return cached_vectors(self._cache, spec, [self._texts[row] for row in rows])


def scored(
    sources: pd.DataFrame, targets: pd.DataFrame, folder: Path, model: str, cache: str, n_sampled: int
) -> Iterator[pd.DataFrame]:
    """Each target's posts outside the sample, with the label of words alone and of each budget."""
    targets = targets.groupby("collection").filter(lambda posts: len(posts) >= n_sampled + _MIN_JUDGED)
    encoder = [f"encoder.model={model}", f"encoder.target_posts={n_sampled}", "encoder.budget=0"]
    plain, fold = (
        Fold(sources, targets, folder / name, [f"run.cache={cache}", *settings])
        for name, settings in (("words", []), ("encoder", encoder))
    )
    words = plain.posts(plain.run("out", []))[["collection", "id", "predicted"]].rename(columns={"predicted": "words"})
    run = fold.run("out", [])
    stored = RunFolder(run.path)
    for name, posts in fold.posts(run).merge(words).query("scored_by == 'words'").groupby("collection"):
        saved = Models(stored.read_model).open(stored.manifest.models[name].model_id)
        reading_all = replace(saved.model, ensemble=replace(saved.model.ensemble, doubt_threshold=np.inf))
        read = Predictor(reading_all, saved.pooled).predict(_CachedBatch(posts["text"].tolist(), cache)).ranks
        place = posts["confidence"].rank(pct=True, method="first")
        yield posts.assign(**{str(b): np.where(place <= b, fold.scale[read], posts["predicted"]) for b in BUDGETS})


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sample", type=int, default=1000, help="as encoder.target_posts")
    arguments = parser.parse_args()
    spark_session(input_bytes=0)
    for name in arguments.suites:
        parts = []
        for fold in SUITES[name].folds(Path(arguments.data)):
            with tempfile.TemporaryDirectory() as scratch:
                parts += scored(*fold, Path(scratch), arguments.model, arguments.cache, arguments.sample)
        posts = pd.concat(parts)
        words, *figures = (SUITES[name].figure(posts.assign(predicted=posts[str(one)])) for one in ("words", *BUDGETS))
        print(f"{name}: {len(posts):,} posts of {len(parts)} targets; words alone {words:.3f}")
        for budget, figure in zip(BUDGETS, figures, strict=True):
            print(f"  budget {budget:.0%}: {figure:.3f}, {(figure - words) / (figures[-1] - words):.0%} of the gain")


if __name__ == "__main__":
    main()
