import logging
from pathlib import Path

import numpy as np
import pytest

from benchmarks.in_memory import learn_in_memory
from tests.encoder import tiny
from tollspark import cli
from tollspark.cli import options
from tollspark.core.settings import RECOMMENDED_MODEL, EncoderSettings, Method
from tollspark.encoder.checkpoint import id_of, serialise
from tollspark.encoder.runtime import BatchTokenizer, EncoderSpec, cleaned
from tollspark.model.batch import OK, UNSUPPORTED_LANGUAGE, Batch
from tollspark.model.views import ENCODER, WORDS, apply_head
from tollspark.store.cache import Cache
from tollspark.text.language import FUNCTION_WORDS
from tollspark.training import tuning
from tollspark.training.calibration import best_f1_labels
from tollspark.training.sample import Sample, Sampled
from tollspark.training.tuning import TOKENS_PER_POST, choose_posts, left_out_sources, reserved_posts

SOURCES = {topic: tiny.posts(250, topic) for topic in tiny.TOPICS[:3]}
TEXTS, LABELS = tiny.posts(200, "phones")


@pytest.fixture(scope="module")
def learn(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("cache"))

    def learn(texts=TEXTS, **encoder):
        return learn_in_memory(SOURCES, {"target": texts}, 3, Method(encoder=encoder), folder, None, 1)["target"]

    return learn


def tune(model, folder):
    cache, base = Cache(str(folder)), EncoderSpec.of(EncoderSettings(model=model))
    sources = {name: Sampled(cache.add_value(Sample.of(*posts)), 250) for name, posts in SOURCES.items()}
    return tuning.tune_encoder(cache, base, sources, 8000, 3, 0).spec.tuned


def choose(samples, n_posts, n_tokens=10):
    sizes = {name: len(sample) for name, sample in samples.items()}
    return choose_posts(sizes, samples.__getitem__, lambda text: [0] * n_tokens, n_posts, 3, 0)


def test_tuned_layers_fit_what_a_head_cannot_and_reach_both_runtimes(save_model, monkeypatch):
    from tollspark.encoder import tuning as torch_side

    base, (texts, labels) = EncoderSpec.of(EncoderSettings(model=save_model(spread=0.15))), tiny.posts(200, "cars")
    folder, accuracies, labels = base.checkpoint.folder(), [], np.random.default_rng(0).permutation(labels)
    ids = list(map(BatchTokenizer(folder, base.max_tokens).ids, texts))
    for rate in (0, 3e-3):  # The usual rate is for a model that was trained already.
        monkeypatch.setattr(torch_side, "_RATE", rate)
        tuner = torch_side.Tuner(folder, base.layers, ids, labels, np.zeros((200, 3)), 20 if rate else 1, 0)
        for _ in tuner.batches:
            tuner.step()
        content = serialise(tuner.weights(), base.checkpoint)
        for precision in ("fast", "full"):
            spec = base.model_copy(update={"tuned": id_of(content), "precision": precision})
            spec = spec.with_files({spec.tuned: content}.get)
            log_odds = apply_head(spec.tuned_weights()["head"], spec.read(texts))
            accuracies.append(np.mean(log_odds.argmax(axis=1) == labels))
    assert min(accuracies[2:]) > max(accuracies[:2]) + 0.05


def test_the_faster_product_has_pytorch_s_gradients(encoder):
    import torch

    from tollspark.encoder.tuning import _through_numpy

    layer, rows = torch.nn.Linear(4, 3), torch.randn(2, 5, 4, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(out.square().sum(), [rows, *layer.parameters()])
        for out in (_through_numpy(layer, rows), layer(rows))
    )
    torch.testing.assert_close(ours, theirs)


def test_a_killed_tuning_resumes_to_the_same_weights_and_is_then_cached(encoder, tmp_path, monkeypatch, caplog):
    from tollspark.encoder.tuning import Tuner

    expected, step, steps = tune(encoder, tmp_path / "whole"), Tuner.step, []

    def counted(self):
        if len(steps) == 10:
            steps.append("killed")
            raise KeyboardInterrupt
        steps.append(self.n_done)
        step(self)

    monkeypatch.setattr(Tuner, "step", counted)
    monkeypatch.setattr(tuning, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(tuning, "_REPORT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        tune(encoder, tmp_path)
    with caplog.at_level(logging.INFO, "tollspark"):
        assert tune(encoder, tmp_path) == expected
    assert steps[12] == 10 and "from step 10" in caplog.text and "100% done" in caplog.text
    assert not list(tmp_path.glob("v1/tuning-*"))
    steps.clear()
    assert (tune(encoder, tmp_path), steps) == (expected, [])


def test_long_posts_cost_no_more_than_short_ones():
    samples = {name: Sample.of(*posts) for name, posts in SOURCES.items()}
    assert len(choose(samples, 300).ids) == 300
    assert len(choose(samples, 300, n_tokens=10 * TOKENS_PER_POST).ids) == 30


@pytest.mark.parametrize(("n_sources", "n_left_out"), [(4, 0), (60, 4)])
def test_validation_keeps_posts_that_tuning_never_sees(n_sources, n_left_out):
    posts = [tiny.posts(60, "cars", seed) for seed in range(n_sources)]
    # Every source also holds a copy of the first post of the source before it.
    samples = {
        f"s{n}": Sample.of([*texts, posts[n - 1][0][0]], [*labels, 0]) for n, (texts, labels) in enumerate(posts)
    }
    sizes = dict.fromkeys(samples, 61)
    reserved = np.concatenate([samples[name].keys[:count] for name, count in reserved_posts(sizes, 0).items()])
    assert (len(left_out_sources(sizes, 0)), len(reserved)) == (n_left_out, 61 * n_left_out or 6 * n_sources)
    everything = np.concatenate([sample.keys for sample in samples.values()])
    assert sorted(choose(samples, 10_000).keys) == np.setdiff1d(everything, reserved).tolist()


def test_tuning_and_scoring_read_a_subject_alike(encoder):
    texts = ["RT @a: @ACME beats Zeta https://x.y/acme"] * 3 + ["acmeist verse"]
    subjects, tuned_on = ["Acme Air|acme", "Zeta", "", "Acme"], []
    expected = ["* Acme Air * beats Zeta", "@ beats * Zeta *", "@ beats Zeta", "acmeist verse * Acme *"]
    sample = Sample.of(texts, [2, 0, 1, 1], subjects=subjects)
    choose_posts({"s": 4}, lambda _: sample, lambda text: tuned_on.append(cleaned(text)) or [0], 9, 3, 0)
    assert sorted(tuned_on) == sorted(expected)
    spec = EncoderSpec.of(EncoderSettings(model=encoder))
    np.testing.assert_array_equal(sample.batch().read(spec, np.array([3, 1])), spec.read(expected[::-2]))


def test_an_encoder_labels_as_many_posts_of_each_class_as_serve_f1_best(learn, encoder):
    texts = [text for place, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)) if label or place % 4 == 0]
    found = learn(texts, model=encoder).predict(Batch(texts))
    assert np.bincount(found.ranks) == pytest.approx(np.bincount(best_f1_labels(found.probabilities)), abs=1)


def test_it_abstains_on_posts_that_it_was_tuned_on(learn, encoder):
    alone, copied = learn(model=encoder), SOURCES["cars"][0][:60]
    predictor = learn([*TEXTS, *copied], model=encoder)
    (view,), batch = predictor.model.ensemble.views, Batch([*TEXTS, *copied])
    assert view.spec.tuned == alone.specs[0].tuned is not None
    seen = np.isin(batch.keys, view.tuned_on)
    assert seen.sum() > 40
    np.testing.assert_array_equal(predictor.predict(batch).scored_by, np.where(seen, WORDS, ENCODER))
    assert "encoder_tuned_on_target" in set(predictor.model.warnings) - set(alone.model.warnings)


def test_it_stays_frozen_on_request_or_with_a_warning(learn, encoder, save_model):
    for predictor, warned in (
        (learn(model=encoder, tune_posts=0), False),
        (learn(model=save_model("DistilBert")), True),
    ):
        assert predictor.specs[0].tuned is None
        assert ("encoder_not_tuned" in predictor.model.warnings) == warned
        assert np.mean(predictor.predict(Batch(TEXTS)).ranks == LABELS) > 0.7


def test_a_multilingual_model_reads_its_languages_with_less_trust(learn, save_model):
    model = save_model(more_words=(FUNCTION_WORDS["en"] + " " + FUNCTION_WORDS["es"]).split())
    assert BatchTokenizer(Path(model), 9).has_whole("gracias")
    spanish = [f"{text} y es muy de la que por" for text in TEXTS]
    english, foreign = (learn(texts, model=model) for texts in (TEXTS, spanish))
    assert foreign.model.ensemble.languages == ["en", "es"]
    statuses = foreign.predict(Batch([spanish[0], "der Akku ist nicht gut"])).status
    assert statuses.tolist() == [OK, UNSUPPORTED_LANGUAGE]
    assert "encoder_only_language" in set(foreign.model.warnings) - set(english.model.warnings)
    assert (foreign.model.estimator.error > english.model.estimator.error).all()
    assert foreign.predict(Batch(spanish)).confidence.mean() < english.predict(Batch(TEXTS)).confidence.mean()


@pytest.mark.parametrize("command", [["run", "--output", "out"], ["evaluate"]])
@pytest.mark.parametrize(("more", "model"), [([], RECOMMENDED_MODEL), (["--set", "encoder.model=mine"], "mine")])
def test_accurate_names_the_recommended_model(command, more, model, monkeypatch):
    from tollspark import config

    load, found = config.load_config, []

    def stop(*arguments):
        found.append(load(*arguments).encoder.model)
        raise options.InputError("Far enough.")

    monkeypatch.setattr(config, "load_config", stop)
    with pytest.raises(SystemExit):
        cli.main([*command, *more, "--accurate"])
    assert found == [model]
