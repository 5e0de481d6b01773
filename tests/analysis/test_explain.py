import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from tests import synthetic
from tests.report import runs
from tollspark.analysis.explain import explain_post, explain_text, score_contributions, score_of
from tollspark.cli.results import explain_command
from tollspark.core.errors import InputError
from tollspark.text.features import text_keys

GOOD, BAD = (synthetic.word("shared", rank, 0) for rank in (2, 0))
ODD = ["", "https://example.com", "qqqq zzzz", "el vuelo es muy malo y no hay nada que hacer", f"not {GOOD} 😍 \x1b[2J"]
TEXTS = [*ODD, " ".join(runs.texts(40)), *runs.texts(200)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.build(tmp_path_factory.mktemp("out"), {"phones": TEXTS, "007": TEXTS[:1]})


def total(found):
    return found.intercept + sum(word.contribution for word in found.words) + found.override


def test_contributions_sum_to_the_stored_score(run):
    rows = [row for row in run.rows("scores") if row["collection"] == "phones"]
    for row in rows[:12] + rows[-3:]:
        for found in (explain_post(run, row["id"], "phones"), explain_text(run, row["text"], "phones")):
            assert (found.label, found.status, found.override) == (row["label"], row["status"], 0)
            assert total(found) == pytest.approx(row["score"], abs=1e-5)


def test_each_word_gets_its_own_direction(run):
    good, bad = explain_text(run, f"{GOOD.upper()} {BAD}", "phones").words
    assert (good.word, bad.word) == (GOOD, BAD)
    assert good.contribution > 0.1 > -0.1 > bad.contribution
    assert [word.negated for word in explain_text(run, f"not {GOOD}, {GOOD}").words] == [False, True, False, False]


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_contributions_equal_those_of_adding_the_parts_by_turns_in_tiny_steps(n_classes):
    generator = np.random.default_rng(n_classes)
    start, parts = generator.normal(size=n_classes), 2 * generator.normal(size=(4, n_classes))
    way = start + np.cumsum(np.tile(parts / 5000, (5000, 1)), axis=0)
    expected = np.diff(score_of(way), prepend=score_of(start)).reshape(5000, 4).sum(axis=0)
    np.testing.assert_allclose(score_contributions(start, parts), expected, atol=2e-3)


def test_a_given_label_is_shown_as_an_override(tmp_path):
    model = replace(runs.models(3)[0], user_keys=text_keys([GOOD]), user_ranks=np.array([0]))
    found = explain_post(runs.build(tmp_path, {"phones": [GOOD]}, model=model), str(runs.FIRST_ID))
    assert (found.label, found.scored_by, total(found)) == ("negative", "given", pytest.approx(-1))
    assert found.words[0].contribution > 0 > found.override


def test_a_post_that_an_encoder_scored_says_so(tmp_path):
    run = runs.build(tmp_path, {"phones": [GOOD]})
    runs.rewrite(run, "scores", lambda rows: [rows[0] | {"scored_by": "encoder", "score": -0.5, "label": "negative"}])
    found = explain_post(run, str(runs.FIRST_ID))
    assert (found.label, total(found)) == ("negative", pytest.approx(-0.5))
    assert "scored by `encoder`" in CliRunner().invoke(explain_command, ["--run", run.folder, "--id", found.id]).output


def test_what_cannot_be_explained_is_refused_with_the_fix(run, tmp_path):
    with pytest.raises(InputError, match=r"007, phones.*--collection"):
        explain_post(run, str(runs.FIRST_ID))
    with pytest.raises(InputError, match="has no post 12"):
        explain_post(run, "12")
    with pytest.raises(InputError, match=r"no results for phone.*phones"):
        explain_text(run, GOOD, "phone")
    with pytest.raises(InputError, match=r"output\.text was off.*--text"):
        explain_post(runs.build(tmp_path, {"phones": [GOOD]}, text=False), str(runs.FIRST_ID))
    assert CliRunner().invoke(explain_command, ["--run", run.folder]).exit_code == 2


def test_the_command_prints_a_sum_that_cannot_steer_a_terminal(run):
    output = CliRunner().invoke(explain_command, ["--run", run.folder, "--text", ODD[-1]], color=True).output
    *amounts, score = [float(line[:6]) for line in output.splitlines() if line[2:3] == "."]
    assert sum(amounts) == pytest.approx(score, abs=0.005)
    assert "the pooled model read this" in output
    assert "\x1b" not in output


def test_it_starts_without_the_heavy_libraries(run):
    arguments = ["explain", "--run", run.folder, "--id", str(runs.FIRST_ID + 9), "--json"]
    started = [sys.executable, "-X", "importtime", "-m", "tollspark", *arguments]
    result = subprocess.run(started, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["text"] == TEXTS[9]
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"numpy", "pyspark", "pandas", "sklearn", "scipy.stats", "scipy.optimize"} == {"numpy"}
