"""What is said of each post in `scores/`. All annotators share one reading of the texts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from tollspark.core.scale import Scale
from tollspark.model.batch import STATUSES, Batch
from tollspark.model.decisions import polarity
from tollspark.model.predictor import Prediction
from tollspark.model.views import SCORERS
from tollspark.store.models import Models

Groups = Mapping[str, np.ndarray]
"""The rows of a batch, by collection."""


def groups_of(collections: pa.ChunkedArray) -> Groups:
    """The rows that have each name."""
    encoded = collections.combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy()
    groups = np.split(np.argsort(codes.astype(np.uint16), kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(encoded.dictionary.to_pylist(), groups, strict=True))


class Annotator(Protocol):
    """Gives some columns of `scores/`. It is sent to the executors."""

    def key(self, collection: str) -> str | None:
        """Equal on nights on which it says the same of this collection's posts."""

    def annotate(self, batch: Batch, groups: Groups, models: Models) -> dict[str, pa.Array]:
        """Its columns by name, with a row for each post of the batch."""


@dataclass(frozen=True)
class Sentiment:
    """Each post's label and probabilities, by its collection's model."""

    model_ids: Mapping[str, str]
    scale: Scale

    def key(self, collection: str) -> str | None:
        """The id of its model."""
        return self.model_ids.get(collection)

    def predictions(
        self, batch: Batch, groups: Groups, models: Models, use_budget: bool = True
    ) -> Iterator[Prediction]:
        """One for each group."""
        predictors = [models.open(self.model_ids[name]) for name in groups]
        # All collections' names are masked at once, so that the batch is read once.
        batch = batch.masking(pa.array([one.model.names for one in predictors]).take(_places(batch, groups)))
        for predictor, rows in zip(predictors, groups.values(), strict=True):
            yield predictor.predict(batch, rows, use_budget=use_budget)

    def annotate(self, batch: Batch, groups: Groups, models: Models) -> dict[str, pa.Array]:
        """The columns from `label` to `model_id`, and `polarity`."""
        n_posts, n_classes = len(batch.keys), len(self.scale)
        probabilities, score = np.empty((n_posts, n_classes), np.float32), np.empty(n_posts, np.float32)
        ranks, status, scored_by = np.zeros((3, n_posts), np.int32)
        for rows, found in zip(groups.values(), self.predictions(batch, groups, models), strict=True):
            probabilities[rows], score[rows], ranks[rows] = found.probabilities, found.score, found.ranks
            status[rows], scored_by[rows] = found.status, found.scored_by
        starts = np.arange(n_posts + 1, dtype=np.int32) * n_classes
        return {
            "label": pa.array(self.scale.values).take(ranks),
            "label_rank": pa.array(ranks),
            "score": pa.array(score),
            "polarity": pa.array(polarity(ranks, score, n_classes)),
            "probabilities": pa.ListArray.from_arrays(starts, probabilities.ravel()),
            "confidence": pa.array(probabilities.ravel()[starts[:-1] + ranks]),
            "status": pa.array(STATUSES).take(status),
            "scored_by": pa.array(SCORERS).take(scored_by),
            "model_id": pa.array([self.model_ids[name] for name in groups]).take(_places(batch, groups)),
        }


@dataclass(frozen=True)
class Theme:
    """Which of its collection's themes each post is about. A collection without themes gets null."""

    theme_ids: Mapping[str, str]

    def key(self, collection: str) -> str | None:
        """The id of its themes."""
        return self.theme_ids.get(collection)

    def annotate(self, batch: Batch, groups: Groups, models: Models) -> dict[str, pa.Array]:
        """The column `theme`."""
        places, names = np.zeros(len(batch.keys), np.int32), list[str | None]([None])
        for name in groups.keys() & self.theme_ids.keys():
            themes = models.themes(self.theme_ids[name])
            places[groups[name]] = len(names) + themes.assign(batch.tokens, groups[name])[0]
            names += themes.labels
        return {"theme": pa.array(names, pa.string()).take(places)}


def _places(batch: Batch, groups: Groups) -> np.ndarray:
    """Each post's place (n,) among the groups."""
    places = np.zeros(len(batch.keys), np.int32)
    for place, rows in enumerate(groups.values()):
        places[rows] = place
    return places
