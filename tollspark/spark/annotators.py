"""What is said of each post in `scores/`. All annotators share one reading of the texts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.scale import Scale
from tollspark.core.schemas import THEME_LABELS
from tollspark.model.batch import OFF_TOPIC, STATUSES, Batch
from tollspark.model.decisions import polarity, softmax
from tollspark.model.mentions import Mentions
from tollspark.model.predictor import Prediction, Predictor
from tollspark.model.views import ANSWERED, SCORERS, WORDS
from tollspark.store.models import Models
from tollspark.text.phrases import Found

Groups = Mapping[str, np.ndarray]
"""The rows of a batch, by collection."""
Said = dict[str, pa.Array]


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

    def annotate(self, batch: Batch, groups: Groups, models: Models, said: Said) -> Said:
        """Its columns, with a row for each post of the batch. `said` holds those of the annotators before it."""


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
        batch = _masked(batch, groups, predictors)
        for predictor, rows in zip(predictors, groups.values(), strict=True):
            yield predictor.predict(batch, rows, use_budget=use_budget)

    def annotate(self, batch: Batch, groups: Groups, models: Models, said: Said) -> Said:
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
    """Which of its collection's themes each post is about. Without themes, or off topic, it gets null."""

    theme_ids: Mapping[str, str]

    def key(self, collection: str) -> str | None:
        """The id of its themes."""
        return self.theme_ids.get(collection)

    def annotate(self, batch: Batch, groups: Groups, models: Models, said: Said) -> Said:
        """The column `theme`."""
        places, names = np.zeros(len(batch.keys), np.int32), list[str | None]([None])
        for name in groups.keys() & self.theme_ids.keys():
            themes = models.themes(self.theme_ids[name])
            places[groups[name]] = len(names) + themes.assign(batch.tokens, groups[name])[0]
            names += themes.labels
        return {"theme": pa.array(names, pa.string()).take(places * _is_on_topic(said))}


@dataclass(frozen=True)
class ThemeLabels:
    """What each post says of each of the user's keyword themes that it mentions."""

    sentiment: Sentiment
    themes: Theme

    def key(self, collection: str) -> str | None:
        """Nothing beyond the keys of the two that it builds on."""
        return None

    def annotate(self, batch: Batch, groups: Groups, models: Models, said: Said) -> Said:
        """The column `theme_labels`, which is null where no post of the batch has any."""
        found, names, on_topic = list[Found](), list[str](), _is_on_topic(said)
        for name in sorted(groups.keys() & self.themes.theme_ids.keys()):
            if (themes := models.themes(self.themes.theme_ids[name])).keywords:
                own = themes.mentioned(batch.tokens, rows := groups[name][on_topic[groups[name]]])
                found.append(own._replace(posts=rows[own.posts], groups=own.groups + len(names)))
                names += themes.names
        if not any(len(own.posts) for own in found):
            return {"theme_labels": pa.nulls(len(on_topic), THEME_LABELS)}
        predictors = [models.open(self.sentiment.model_ids[name]) for name in groups]
        mentions = Mentions.of(
            _masked(batch, groups, predictors), Found(*map(np.concatenate, zip(*found, strict=True)))
        )
        ranks, confidence = (said[name].to_numpy()[mentions.posts] for name in ("label_rank", "confidence"))
        # A pretrained model reads the clauses of the posts that it has read, which keeps to its budget.
        is_read = ~pc.equal(said["scored_by"], SCORERS[WORDS]).to_numpy(zero_copy_only=False)[mentions.owners]
        places, log_odds = _places(batch, groups), np.zeros((len(mentions.owners), len(self.sentiment.scale)))
        # An answer about a post with one theme is an answer about that theme.
        is_answered = pc.is_in(said["scored_by"], pa.array(ANSWERED)).to_numpy(zero_copy_only=False)[mentions.posts]
        is_alone = np.bincount(mentions.posts, minlength=1)[mentions.posts] == 1
        in_clauses = (np.diff(mentions.weights.indptr) > 0) & ~(is_answered & is_alone)
        for place in np.unique(places[mentions.owners]):
            rows, predictor = np.flatnonzero(places[mentions.owners] == place), predictors[place]
            log_odds[rows] = predictor.combine(mentions.clauses, rows, use_budget=is_read[rows], all_doubtful=True)[0]
            read = np.flatnonzero(in_clauses & (places[mentions.posts] == place))
            ranks[read] = predictor.model.label(mean := mentions.weights[read] @ log_odds)
            confidence[read] = softmax(mean + predictor.model.probability_offsets)[np.arange(len(read)), ranks[read]]
        parts = [pa.array(names, pa.string()).take(mentions.themes), ranks, confidence]
        starts = np.searchsorted(mentions.posts, np.arange(len(on_topic) + 1)).astype(np.int32)
        labels = pa.StructArray.from_arrays(parts, fields=list(THEME_LABELS.value_type))
        return {"theme_labels": pa.ListArray.from_arrays(starts, labels)}


def _is_on_topic(said: Said) -> np.ndarray:
    return pc.not_equal(said["status"], STATUSES[OFF_TOPIC]).to_numpy(zero_copy_only=False)


def _masked(batch: Batch, groups: Groups, predictors: Sequence[Predictor]) -> Batch:
    """All collections' names are masked at once, so that the batch is read once."""
    return batch.masking(pa.array([one.model.names for one in predictors]).take(_places(batch, groups)))


def _places(batch: Batch, groups: Groups) -> np.ndarray:
    """Each post's place (n,) among the groups."""
    places = np.zeros(len(batch.keys), np.int32)
    for place, rows in enumerate(groups.values()):
        places[rows] = place
    return places
