from benchmarks.in_memory import learn_in_memory
from tests.encoder import tiny
from tollspark.core.settings import Method
from tollspark.learn.metrics import confusion
from tollspark.model.batch import Batch
from tollspark.pipeline.evaluate import measure
from tollspark.training.sample import Sample


def test_the_encoder_is_measured_and_not_only_the_distilled_word_model(encoder, tmp_path):
    method = Method(encoder={"model": encoder, "budget": 1})
    sources, (texts, _) = {topic: tiny.posts(150, topic) for topic in tiny.TOPICS[:3]}, tiny.posts(300, "phones")
    predictor = learn_in_memory(sources, {"held": texts}, 3, method, str(tmp_path / "cache"))["held"]
    fresh, labels = tiny.posts(300, "phones", seed=1)
    posts, batch = Sample.of(fresh, labels), Batch(fresh)
    as_a_run_scores = predictor.predict(batch).ranks
    measured = measure(posts, predictor, method).confusions["tollspark"].tolist()
    assert measured == confusion(labels, as_a_run_scores, 3).tolist()
    assert measured != confusion(labels, predictor.predict(batch, words_only=True).ranks, 3).tolist()
