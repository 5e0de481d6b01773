import json
import pickle
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from tests.encoder import tiny
from tests.sample_run import tollspark
from tollspark import cli, open_run
from tollspark.encoder.checkpoint import find_checkpoint, write_archive
from tollspark.store.output import find_run


def exit_code(*arguments):
    with pytest.raises(SystemExit) as end:
        cli.main(list(map(str, arguments)))
    return end.value.code


def scores(folder):
    return {row["id"]: row | {"run_id": None} for row in find_run(str(folder)).rows("scores")}


def test_score_reproduces_a_run_with_a_budget_and_tables(spark, encoder, tmp_path):
    model, (texts, labels) = shutil.copytree(encoder, tmp_path / "model"), tiny.posts(400, "phones")
    sources, targets, good, inverted = (tmp_path / f"{name}.csv" for name in ("cars", "phones", "good", "inverted"))
    pd.DataFrame(dict(zip(["text", "label"], tiny.posts(300, "cars"), strict=True))).to_csv(sources, index_label="id")
    pd.DataFrame({"text": texts}).to_csv(targets, index_label="id")
    pd.DataFrame({"score": labels[:150]}).to_csv(good, index_label="id")
    pd.DataFrame({"score": -labels[:150]}).to_csv(inverted, index_label="id")
    settings = [f"encoder.model={model}", "encoder.target_posts=40", f"outside.tables=['{good}', '{inverted}']"]
    options = [word for setting in settings for word in ("--set", setting)]
    assert exit_code("run", "--sources", sources, "--targets", targets, "--output", tmp_path / "out", *options) == 0

    run, first = find_run(str(tmp_path / "out")), scores(tmp_path / "out")
    scorers = Counter(row["scored_by"] for row in first.values())
    assert scorers["encoder"] > 190 and scorers["words"] > 120
    weights = {row["name"]: row["final_weight"] for row in run.rows("diagnostics/members")}
    assert weights[str(inverted)] == 0 < 0.1 < min(weights[str(good)], weights["encoder: pooled"])
    assert "outside_member_inverted" in run.rows("summary")[0]["warnings"]

    again = ["score", "--run", run.folder, "--targets", targets, "--output", tmp_path / "again"]
    good.unlink()
    shutil.rmtree(tmp_path / "out/cache")
    assert exit_code(*again) == 0
    assert scores(tmp_path / "again") == first
    (weights,) = Path(run.path("models")).glob("*.safetensors")
    assert weights.stem == run.manifest.models["phones"].tuned_id
    sent = pickle.loads(pickle.dumps(open_run(tmp_path / "again").model()))
    stored = pd.DataFrame([first[str(n)] for n in range(400)])
    found = sent.predict(stored).to_pandas()
    pd.testing.assert_frame_equal(found, stored[found.columns], check_dtype=False, atol=1e-6)
    row = (sent.predict(stored, words_only=True).to_pandas().score - stored.score).abs().idxmax()
    for option, agrees in [((), True), (("--no-words-only",), True), (("--words-only",), False)]:
        said = json.loads(tollspark("explain", "--run", run.folder, "--text", texts[row], "--json", *option).out)
        assert (said["score"] == pytest.approx(stored.score[row], abs=1e-6)) == agrees
    assert open_run(run.folder).model(pooled=True).id == run.manifest.fallback.model_id != sent.id

    weights.write_bytes(weights.read_bytes()[:-1])
    assert exit_code(*again) == 2
    shutil.rmtree(model)
    assert exit_code("score", "--run", tmp_path / "again", *again[3:]) == 2


def test_the_archive_for_executors_holds_the_whole_model(encoder, tmp_path):
    checkpoint = find_checkpoint(encoder)
    with tarfile.open(write_archive(checkpoint, tmp_path)) as archive:
        for name in archive.getnames():
            (tmp_path / name).write_bytes(archive.extractfile(name).read())
    assert find_checkpoint(str(tmp_path)).digest == checkpoint.digest
