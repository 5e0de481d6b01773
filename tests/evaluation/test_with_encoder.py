import numpy as np
import pytest

from tests.encoder import tiny
from tollspark.core.errors import InputError
from tollspark.encoder.checkpoint import require_extra
from tollspark.evaluation.held_out import measure
from tollspark.learn.metrics import confusion
from tollspark.learn.sample import Sample
from tollspark.learn.settings import Method
from tollspark.model.batch import Batch
from tollspark.model.predictor import predict_jointly
from tollspark.training.in_memory import learn_in_memory


def test_the_encoder_is_measured_and_not_only_the_word_model_that_it_taught(tmp_path):
    try:
        require_extra()
    except InputError:
        pytest.skip("needs the encoder extra")
    (tmp_path / "model").mkdir()
    method = Method(encoder={"model": tiny.save_model(tmp_path / "model"), "budget": 1})
    sources, (texts, _) = {topic: tiny.posts(150, topic) for topic in tiny.TOPICS[:3]}, tiny.posts(300, "phones")
    model, pooled = learn_in_memory(sources, {"held": texts}, 3, method, str(tmp_path / "cache"))["held"]
    fresh, labels = tiny.posts(300, "phones", seed=1)
    posts, batch = Sample.of(fresh, labels), Batch(fresh)
    as_a_run_scores = predict_jointly(model, pooled, batch, posts.texts, np.arange(len(posts)))[0].ranks
    measured = measure(posts, model, pooled, method).confusions["tollspark"].tolist()
    assert measured == confusion(labels, as_a_run_scores, 3).tolist()
    assert measured != confusion(labels, model.predict(pooled, batch).ranks, 3).tolist()
