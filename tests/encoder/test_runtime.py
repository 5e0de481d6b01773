import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.encoder import tiny
from tollspark.core.errors import InputError
from tollspark.core.settings import EncoderSettings
from tollspark.encoder.checkpoint import find_checkpoint
from tollspark.encoder.classifier import ClassifierSpec
from tollspark.encoder.runtime import BatchTokenizer, EncoderSpec, cleaned
from tollspark.store.cache import Cache
from tollspark.store.history import unused_entries
from tollspark.training.embedding import vectors_of
from tollspark.training.tasks import OnDriver, TaskScheduler

TEXTS = [" ".join(text.split()[: 1 + place % 9]) for place, text in enumerate(tiny.posts(60, "cars")[0])]
TEXTS += ["", "https://example.com", "the " * 500]


def spec_of(model, **settings):
    return EncoderSpec.of(EncoderSettings(model=model, **settings))


@pytest.mark.parametrize("kind", ["Bert", "Roberta", "DistilBert"])
def test_vectors_match_transformers(save_model, kind):
    import torch
    import transformers

    folder = save_model(kind, informed=False, spread=0.15)
    model, reader = transformers.AutoModel.from_pretrained(folder).eval(), BatchTokenizer(Path(folder), 38)
    with torch.no_grad():
        states = [model(torch.tensor([reader.ids(text)]), output_hidden_states=True).hidden_states for text in TEXTS]
    expected = np.array([torch.cat([one[2][0].mean(0), one[3][0].mean(0)]).numpy() for one in states])
    for precision, tolerance in (("full", 0.002), ("fast", 0.1)):
        error = spec_of(folder, precision=precision).read(TEXTS) - expected
        assert np.linalg.norm(error) < tolerance * np.linalg.norm(expected - expected.mean(axis=0))


def test_a_vector_does_not_depend_on_its_batch(encoder):
    spec = spec_of(encoder)
    np.testing.assert_array_equal(spec.read(TEXTS), np.concatenate([spec.read([text]) for text in TEXTS]))


def test_long_posts_keep_both_ends_and_lose_their_links(encoder):
    ids = BatchTokenizer(Path(encoder), 9).ids
    assert ids("malo " + "the " * 50 + "bueno") == ids("malo " + "the " * 5 + "bueno")
    assert cleaned("RT @ann: @bob fish &amp; chips https://t.co/x") == "@ fish & chips"


def test_the_cache_reads_a_text_once_per_model(encoder, tmp_path, monkeypatch):
    scheduler, spec, read, seen = (
        TaskScheduler(Cache(str(tmp_path)), OnDriver(1), OnDriver(1)),
        spec_of(encoder),
        EncoderSpec.read,
        [],
    )
    expected = spec.read(TEXTS)
    monkeypatch.setattr(EncoderSpec, "read", lambda self, texts: seen.extend(texts) or read(self, texts))
    vectors_of(scheduler, spec, TEXTS[:30])
    np.testing.assert_array_equal(vectors_of(scheduler, spec, TEXTS[::-1]), expected[::-1])
    assert len(seen) == len({cleaned(text) for text in TEXTS})
    assert not np.array_equal(vectors_of(scheduler, spec_of(encoder, depth=1), TEXTS), expected)

    for shard in Path(scheduler.cache.folder).iterdir():
        shard.write_bytes(shard.read_bytes()[:-50])
    scheduler = TaskScheduler(Cache(str(tmp_path)), OnDriver(1), OnDriver(1))
    np.testing.assert_array_equal(vectors_of(scheduler, spec, TEXTS), expected)
    assert len(unused_entries(scheduler.cache)) == len(list(Path(scheduler.cache.folder).iterdir()))


def test_a_classifier_s_labels_give_its_direction(classifier, save_model):
    texts, labels = tiny.posts(100, "phones")
    backwards = save_model(labels=["5 stars", "3 stars", "1 star"])
    assert np.corrcoef(ClassifierSpec.of(classifier, 64).read(texts)[:, 0], labels)[0, 1] > 0.7
    assert np.corrcoef(ClassifierSpec.of(backwards, 64).read(texts)[:, 0], labels)[0, 1] < -0.7


def test_unusable_models_are_refused(encoder, save_model, tmp_path):
    with pytest.raises(InputError, match="no order"):
        ClassifierSpec.of(save_model(labels=["joy", "anger", "fear"]), 64)
    with pytest.raises(InputError, match="not a sequence classifier"):
        ClassifierSpec.of(encoder, 64)
    with pytest.raises(InputError, match="no model folder"):
        find_checkpoint(str(tmp_path / "absent"))
    with pytest.raises(InputError, match=r"config\.json"):
        find_checkpoint(str(tmp_path))
    checkpoint = find_checkpoint(str(shutil.copytree(encoder, tmp_path / "copy")))
    assert checkpoint.digest == find_checkpoint(encoder).digest
    shutil.copy(f"{save_model(informed=False)}/model.safetensors", tmp_path / "copy")
    with pytest.raises(InputError, match="not those that this model was trained with"):
        checkpoint.folder()
    (tmp_path / "copy/model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        spec_of(str(tmp_path / "copy")).read(["the"])


def test_a_folder_without_its_tokenizer_is_refused(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(InputError, match="has no vocabulary"):
        spec_of(str(folder)).read(["the"])


def test_a_saved_model_asks_the_hub_for_its_own_revision(encoder, tmp_path, monkeypatch):
    import huggingface_hub

    asked, snapshot = [], shutil.copytree(encoder, tmp_path / "abc123")
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, revision, **_: asked.append(revision) or snapshot
    )
    checkpoint = find_checkpoint("owner/moving")
    assert (checkpoint.revision, checkpoint.folder(), {*asked[1:]}) == ("abc123", snapshot, {"abc123"})


def test_without_the_extra_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[encoder\]'"):
        spec_of(str(tmp_path))


def test_the_default_path_imports_none_of_the_extra():
    code = (
        "import sys, tollspark.pipeline.run; print({'torch', 'transformers', 'onnx', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_missing_weights_are_refused_and_a_missing_epsilon_is_berts(encoder, tmp_path, precision):
    from safetensors.numpy import load_file, save_file

    folder = Path(shutil.copytree(encoder, tmp_path / "model"))
    config = json.loads((folder / "config.json").read_text())
    del config["layer_norm_eps"]
    (folder / "config.json").write_text(json.dumps(config))
    vectors = [spec_of(str(one), precision=precision).read(TEXTS) for one in (encoder, folder)]
    np.testing.assert_array_equal(*vectors)

    weights = load_file(folder / "model.safetensors")
    del weights["encoder.layer.0.output.dense.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"layer\.0\.output\.dense"):
        spec_of(str(folder), precision=precision).read(TEXTS)


def test_a_partly_cached_model_is_completed_once(encoder, tmp_path, monkeypatch):
    folder, fetched = Path(shutil.copytree(encoder, tmp_path / "0abc")), []
    (folder / "tokenizer.json").unlink()

    def snapshot_download(_, revision, local_files_only, **__):
        if not local_files_only:
            fetched.append(revision)
            shutil.copy(Path(encoder, "tokenizer.json"), folder)
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    digests = {spec_of(name).checkpoint.digest for name in (encoder, "team/model", "team/model")}
    assert (len(digests), fetched) == (1, ["0abc"])
