"""Scoring with an encoder or outside models, within the budget."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tollspark.encoder.classifier import ClassifierSpec
from tollspark.encoder.runtime import EncoderSpec
from tollspark.model.batch import OK, Batch
from tollspark.model.ensemble import Joint, apply_head, places_of
from tollspark.model.pooled import Pooled
from tollspark.model.target import Prediction, TargetModel

SCORERS = ("words", "given", "encoder", "outside")
WORDS, GIVEN, ENCODER, OUTSIDE = range(4)


Reader = Callable[[EncoderSpec | ClassifierSpec, list[str]], np.ndarray]


def _run(spec: EncoderSpec | ClassifierSpec, texts: list[str]) -> np.ndarray:
    return spec.read(texts)


def specs_of(joint: Joint) -> list[EncoderSpec | ClassifierSpec]:
    classifiers = [ClassifierSpec.model_validate(one.spec) for one in joint.classifiers]
    return [EncoderSpec.model_validate(joint.encoder), *classifiers] if joint.encoder else [*classifiers]


def predict_jointly(
    model: TargetModel,
    pooled: Pooled,
    batch: Batch,
    texts: pa.Array | pa.ChunkedArray | None,
    posts: np.ndarray,
    reader: Reader = _run,
) -> tuple[Prediction, np.ndarray]:
    """The prediction for these posts of the batch, and for each its place in SCORERS.

    `texts` is the whole batch's. Without it, no transformer runs: only what they made of the sample is used.
    """
    if (joint := model.joint) is None:
        found = model.predict(pooled, batch, posts)
        return found, found.given * GIVEN
    keys, log_odds = batch.keys[posts], model.log_odds(pooled, batch, posts)
    words = log_odds - joint.lesson.apply(batch.reading, posts, keys)
    foreign = batch.only_in(joint.languages, pooled)[posts]
    status = np.where(foreign, OK, batch.against(pooled)[0][posts])

    places = places_of(keys, joint.keys)
    unsure = model.prediction(log_odds, keys, status).confidence <= joint.doubt_threshold
    read = joint.reads & (status == OK) & ((places >= 0) | ((unsure | foreign) & (texts is not None)))
    readings = np.full((len(posts), joint.readings.shape[1]), np.nan)
    readings[read & (places >= 0)] = joint.readings[places[read & (places >= 0)]]
    if texts is not None and (new := read & (places < 0)).any():
        readings[new] = _read(joint, texts.take(posts[new]).to_pylist(), reader)

    heard = read | ((status == OK) & ~np.isnan(joint.table_scores(keys)).all(axis=1))
    log_odds[heard] = joint.combine(words[heard], readings[heard], keys[heard], (foreign & read)[heard])
    found = model.prediction(log_odds, keys, status)
    return found, np.select([found.given, read & bool(joint.encoder), heard], [GIVEN, ENCODER, OUTSIDE], WORDS)


def _read(joint: Joint, texts: list[str], reader: Reader) -> np.ndarray:
    distinct, which = np.unique(np.array(texts, object), return_inverse=True)
    columns = [reader(spec, distinct.tolist()) for spec in specs_of(joint)]
    dense = apply_head(joint.head, columns.pop(0)) if joint.encoder else np.zeros((len(distinct), joint.head.shape[1]))
    return np.hstack([dense, *columns])[which]
