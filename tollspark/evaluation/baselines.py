"""What tollspark is compared with. Each gives a rank per post."""

import numpy as np
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from tollspark.learn.sample import Sample, sample_order
from tollspark.learn.settings import Method
from tollspark.learn.views.word_classifier import class_mix, train_classifier
from tollspark.learn.views.words import pooled_model
from tollspark.model.batch import Batch
from tollspark.model.decisions import decide
from tollspark.model.pooled import Pooled
from tollspark.model.predictor import Predictor
from tollspark.model.transfer import TransferParams

MIN_POSTS, _FOLDS = 20, 5
_VADER_NEUTRAL = 0.05
# VADER's time grows with the square of a text's length.
_VADER_CHARACTERS = 3000


def baselines(posts: Sample, pooled: Pooled, method: Method) -> dict[str, np.ndarray]:
    """Each baseline's ranks (n,) for a labelled sample, by the baseline's name."""
    n_classes, batch = len(pooled.class_mix), Batch(posts.texts, subjects=posts.subjects_and_rivals)
    found = {
        "pooled": Predictor(pooled_model(pooled, "", TransferParams(0, 0, 0), method), pooled).predict(batch).ranks,
        "vader": vader(posts.texts.to_pylist(), n_classes),
    }
    if len(np.unique(posts.keys)) >= MIN_POSTS:
        found["in_domain"] = in_domain(posts, batch, n_classes, method)
    return found


def vader(texts: list[str], n_classes: int) -> np.ndarray:
    """Its usual neutral band is the middle class, if there is one. The other classes share the rest evenly."""
    analyser = SentimentIntensityAnalyzer()
    scores = np.array([analyser.polarity_scores(text[:_VADER_CHARACTERS])["compound"] for text in texts])
    side, middle = divmod(n_classes, 2)
    steps = np.searchsorted(np.linspace(middle * _VADER_NEUTRAL, 1, side + 1)[:-1], np.abs(scores), side="right")
    return np.where(scores < 0, side - steps, side - 1 + middle + steps)


def in_domain(posts: Sample, batch: Batch, n_classes: int, method: Method) -> np.ndarray:
    """Cross-validated training on the collection's own labels. Copies of a text stay in one fold."""
    _, places = np.unique(sample_order(posts.keys, method.seed), return_inverse=True)
    ranks, ordered = np.zeros(len(posts), np.int64), np.argsort(places, kind="stable")
    for fold in range(_FOLDS):
        tested = np.flatnonzero(places % _FOLDS == fold)
        training = posts.take(ordered[places[ordered] % _FOLDS != fold]).head(method.sampling.collection_posts)
        linear, _ = train_classifier([training.collection()], n_classes, method.members)
        log_odds, mix = linear.apply(batch.reading(), tested, batch.keys[tested]), np.bincount(training.labels)
        log_mix = np.log(class_mix(np.pad(mix, (0, n_classes - len(mix)))))
        most_probable = method.labels.decision == "most_probable"
        ranks[tested] = (log_odds + log_mix).argmax(axis=1) if most_probable else decide(log_odds)
    return ranks
