import itertools
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import linprog

import tollspark
from benchmarks.themes.quality import themes_of
from tests.report import runs
from tests.synthetic import posts_on_subjects
from tollspark.cli.results import report_command
from tollspark.core.settings import Method
from tollspark.model.trust import TransferParams
from tollspark.report import wording
from tollspark.report.page import render_report, write_report
from tollspark.report.targets import read_targets
from tollspark.training.words import pooled_model

HAPPY, SAD = runs.texts(150, (0.03, 0.03, 0.94)), runs.texts(150, (0.94, 0.03, 0.03))
MARKUP = """</p></style><script>document.title="ran"</script><img src=x> {{ 7 * 7 }} &amp; "'"""


class Page(HTMLParser):
    def __init__(self, run, **arguments):
        super().__init__()
        self.source, self.tags, self.attributes, self.text = render_report(run, run.manifest, **arguments), [], [], ""
        self.feed(self.source.decode())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data if self.lasttag != "style" else ""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.build(tmp_path_factory.mktemp("out"), {"gloomy": SAD, "sunny": HAPPY})


def quoted(page, posts):
    return [text for text in posts if text in page.text]


def test_it_ranks_the_targets_and_states_their_shares(run):
    text = Page(run).text
    assert "sunny has the highest net sentiment" in text
    for row in run.rows("shares"):
        assert f"{row['label']} {row['share']:.0%} {100 * row['low']:.0f}–{row['high']:.0%}" in text
    assert text.index("Clearly positive") < text.index("Clearly negative")
    assert "empty text07" in text


def test_it_needs_nothing_outside_itself(run):
    page = Page(run)
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= anchors | {"data:,"}
    assert not re.search(rb"url\(|@import|<script", page.source)


def test_markup_in_posts_names_and_labels_stays_text(tmp_path):
    posts = [f"{text} {MARKUP}" for text in HAPPY]
    run = runs.build(tmp_path, {MARKUP: posts}, scale=("<i>no", "<img>", "</style>"))
    run.manifest.warnings.append(MARKUP)
    page = Page(run)
    assert {"script", "img"}.isdisjoint(page.tags)
    assert f"{MARKUP} ↑ Overview" in page.text
    assert quoted(page, posts)
    assert "<script" not in tollspark.open_run(run.folder)._repr_html_()


@pytest.mark.parametrize("setting", ["text", "report_texts"])
def test_a_setting_leaves_the_texts_out(tmp_path, setting):
    run = runs.build(tmp_path, {"sunny": HAPPY}, **{setting: False})
    post_id = run.rows("diagnostics/examples")[0]["id"]
    page = Page(run, quotes={("sunny", post_id): HAPPY[0]})
    assert not quoted(page, HAPPY) + quoted(Page(run), HAPPY)
    assert post_id in page.text


def test_a_deleted_post_leaves_the_rebuilt_report(tmp_path):
    run = runs.build(tmp_path, {"sunny": HAPPY})
    gone, *others = (HAPPY[int(row["id"]) - runs.FIRST_ID] for row in run.rows("diagnostics/examples"))
    assert gone in Page(run).text
    runs.rewrite(run, "scores", lambda rows: [row for row in rows if row["text"] != gone])
    write_report(run, run.manifest)
    assert not [path for path in tmp_path.rglob("*.*") if gone.encode() in path.read_bytes()]
    assert all(text in Path(run.path("report.html")).read_text() for text in others)


def test_it_can_be_turned_off(tmp_path):
    run = runs.build(tmp_path, {"sunny": HAPPY}, report_tables=False, report=False)
    write_report(run, run.manifest)
    assert not Path(run.path("report.html")).exists()
    assert "Clearly positive" in Page(run).text


def test_the_change_is_known_without_the_earlier_run(tmp_path):
    before = runs.build(tmp_path, {"phones": HAPPY})
    after = runs.build(tmp_path, {"phones": SAD, "new": HAPPY})
    fall = before.rows("summary")[0]["net_sentiment"] - after.rows("summary")[0]["net_sentiment"]
    before.files.delete(before.folder)
    assert f"down {100 * fall:.0f} points since the last run" in Page(after).text
    assert {target.name: target.change is None for target in read_targets(after, after.manifest)} == {
        "phones": False,
        "new": True,
    }


def test_the_first_screen_names_a_bad_day_and_why_or_says_that_there_was_none(tmp_path):
    calm = [" ".join(pair) for pair in zip(runs.texts(800), posts_on_subjects(800, ["a", "b", "c"])[0], strict=True)]
    angry, themes = runs.texts(100, (1, 0, 0), seed=1), themes_of("", [], None)
    themes = replace(themes, names=["fees"], words=[["fee"]], keywords=[["fee"]])
    # Post n is on day n % 8, so Saturday 7 March is day 5.
    stormy = [f"{angry[n // 8]} fee" if n % 8 == 5 and n < 600 else text for n, text in enumerate(calm)]
    run = runs.build(tmp_path, {"quiet": calm, "stormy": stormy}, days=8, themes=themes)
    first = Page(run).text.partition("How are we doing?")[0]
    assert re.search(
        r"stormy had a bad day on Saturday 7 March: \d+ negative posts .* against the usual .* of fee,", first
    )
    assert "quiet" not in first
    assert not re.search(r"\b1 (post|point|label|collection|day|other)s\b", Page(run).text)
    assert "Saturday 7 March" in tollspark.open_run(run.folder)._repr_html_()

    assert "No. Nothing happened" in Page(runs.build(tmp_path / "calm", {"quiet": calm}, days=8)).text


def test_labels_are_not_denied_and_their_effect_is_shown(tmp_path):
    runs.build(tmp_path, {"phones": HAPPY})
    run = runs.build(tmp_path, {"phones": SAD})
    taught = {"n_given_labels": 359, "warnings": ["no_sources"], "labels_changed": 41, "refit_reason": "labels_changed"}
    runs.rewrite(run, "summary", lambda rows: [rows[0] | taught])
    text = Page(run).text
    assert re.search(
        r"learned from your 359 labels\. That changed the label of 41 posts, and net sentiment from \+", text
    )
    assert "Nothing labelled" not in text


@pytest.mark.parametrize(
    "folder",
    [
        "/srv/a/",
        "/home/A B/My own data/",
        "/home/Acme, Inc./one two three four five six/",
        "s3a://a/2026/",
        "a/2026/",
        "C:\\Users\\A B\\",
        "~/a/",
        "../a/",
        "/a/.b/c=d/",
    ],
)
def test_a_message_loses_its_folders_alone(folder):
    message = "In {0}, 01/02/2026 is no date, nor is n/a. See rejects/ and {0}."
    assert wording.without_folders(message.format(f"{folder}x.csv")) == message.format("x.csv")


def test_a_run_from_before_themes_and_histories(tmp_path):
    run = runs.build(tmp_path, {"sunny": HAPPY})
    for table in ("history", "themes", "events", "comparisons", "group_shares"):
        run.files.delete(run.path(table))
    assert "Net sentiment and posts per day" in Page(run).text


def test_runs_on_different_scales_are_not_compared(tmp_path):
    runs.build(tmp_path, {"phones": HAPPY}, scale=(1, 2, 3))
    run = runs.build(tmp_path, {"phones": SAD})
    assert "since the last run" not in Page(run).text.lower()
    assert sum(row["n_posts"] for row in run.rows("history/shares")) == len(SAD)


def test_stale_failed_and_unreadable_targets_say_so(tmp_path):
    spanish = ["el vuelo es muy malo y no hay nada que hacer"] * 3
    run = runs.build(tmp_path, {"old": SAD, "spanish": spanish, "one": HAPPY[:1]})
    stale = {"status": "stale", "error": "old.csv is empty.", "scored_in": "EARLIER", "warnings": ["brand_new"]}
    failed = {"collection": "lost", "status": "failed", "error": "lost.csv is cut off.", "n_posts": 0, "warnings": []}
    runs.rewrite(run, "summary", lambda rows: [rows[0] | stale, *rows[1:], failed])
    run.manifest.alerts.failed_targets = {"old": "", "lost": ""}
    run.manifest.alerts.gates_failed = ["gates.max_reject_share: too many"]
    text = Page(run).text
    for expected in (
        "from run EARLIER. old.csv is empty.",
        "lost.csv is cut off.",
        "No estimate",
        "it was not published",
    ):
        assert expected in text
    assert "no explanation for the warning brand_new" in text
    assert "None" not in text
    assert text.index("For the analyst") < min(text.index("old.csv"), text.index("gates.max_reject_share"))
    run.manifest.warnings.append("/srv/feeds/tonight.csv has odd quotes.")
    assert "tonight.csv has odd" in Page(run).text and "/srv" not in Page(run).text
    assert not re.search(r"\.csv|/srv|gates\.", Page(run, shareable=True).text)


def test_a_run_of_score_with_the_pooled_model(tmp_path):
    model = pooled_model(runs.models(3)[1], "pooled", TransferParams(0, 0, 0), Method())
    run = runs.build(tmp_path, {"phones": HAPPY}, model=replace(model, warnings=["pooled_model"]))
    del run.manifest.counts["sources"]
    page = Page(run)
    assert "a general one scored it" in page.text
    assert "How similar" not in page.text
    assert quoted(page, HAPPY)


@pytest.mark.parametrize("scale", [(0, 1), (1, 2, 3, 4, 5)])
def test_other_scales_and_no_dates(tmp_path, scale):
    shares = np.arange(len(scale), 0, -1) / sum(range(len(scale) + 1))
    run = runs.build(tmp_path, {"phones": runs.texts(200, shares)}, scale, days=0)
    text, (target,) = Page(run).text, read_targets(run, run.manifest)
    assert f"positive ({scale[-1]})" in text
    assert "these posts have no dates" in text

    signs = np.sign(np.array(scale) - np.mean(scale))
    bounds = [(row["low"], row["high"]) for row in target.shares]
    extremes = [way * linprog(way * signs, A_eq=[[1] * len(scale)], b_eq=[1], bounds=bounds).fun for way in (1, -1)]
    assert target.net_range == pytest.approx(extremes)


def test_a_hundred_targets_with_a_year_of_posts_stay_under_10_mb(tmp_path):
    run = runs.build(tmp_path, {"phones": [f"{text} " * 20 for text in runs.texts(420)]}, days=420)
    names = [f"product {number}" for number in range(100)]
    quotes = {
        (name, row["id"]): "😍" * 1000 for name, row in itertools.product(names, run.rows("diagnostics/examples"))
    }
    for part in Path(run.folder).rglob("*.parquet"):
        if part.parent.name not in ("scores", "rejects"):
            runs.copy_rows(part, names)
    page = render_report(run, run.manifest, quotes)
    assert page.count(b'class="trend"') == 100
    assert len(page) < 10e6


def test_every_warning_of_the_job_has_words():
    package = Path(tollspark.__file__).parent
    code = "".join((package / name).read_text() for name in ("training/words.py", "analysis/tables/summary.py"))
    codes = re.findall(r'^ {8}"(\w+)":', "\n".join(re.findall(r"warnings = \{\n(.*?)\n    \}", code, re.S)), re.M)
    assert len(codes) >= 8
    assert set(codes) <= wording.WARNINGS.keys()


@pytest.mark.parametrize(
    ("accuracy", "n_classes", "caps", "expected"),
    [
        (0.72, 3, [], "Good"),
        (0.72, 2, [], "Fair"),
        (0.5, 3, [], "Low"),
        (0.9, 3, ["Fair"], "Fair"),
        (None, 3, [], "Low"),
    ],
)
def test_trust(accuracy, n_classes, caps, expected):
    assert wording.trust(accuracy, n_classes, caps) == expected


def test_the_command_leaves_the_run_as_it_is(run, tmp_path):
    output, before = tmp_path / "page.html", sorted(Path(run.folder).rglob("*"))
    for flags, has_texts in (([], True), (["--no-texts"], False)):
        result = CliRunner().invoke(report_command, ["--run", run.folder, "--output", str(output), *flags])
        assert result.exit_code == 0
        assert any(text in output.read_text() for text in HAPPY) == has_texts
    result = CliRunner().invoke(report_command, ["--run", run.folder, "--output", run.path("copy.html")])
    assert "inside a run" in str(result.exception)
    assert sorted(Path(run.folder).rglob("*")) == before


def test_a_broken_rule_is_a_finding(tmp_path):
    run = runs.build(tmp_path, {"phones": runs.texts()})
    run.manifest.config["alerts"]["rules"] = [{"negative_posts": 2}]
    assert "over your limit of 2." in Page(run).text
