"""Alerts reach a webhook and a mail server on the loopback interface."""

import email
import email.policy
import json
import logging
import socket
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller

from tests.pipeline.feed import holders
from tests.report import runs
from tests.sample_run import tollspark
from tollspark.config import AlertSettings
from tollspark.pipeline.notify import announce, defused

SECRET = "s3cret-t0ken"
CALM, ANGRY = runs.texts(800), runs.texts(100, (1, 0, 0), seed=1)
NAME = "acme @everyone <!channel>"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        self.server.messages += [body] * (self.server.status == 200)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.messages, server.status = [], 200
        server.url = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        monkeypatch.setenv("TOLLSPARK_ALERT_URLS", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mails(hook, monkeypatch):
    received = []

    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (server := Controller(Inbox(), hostname="127.0.0.1", port=port)).start()
    url = f"mailto://127.0.0.1:{port}?from=job@example.com&to=team@example.com"
    monkeypatch.setenv("TOLLSPARK_ALERT_URLS", f"{hook.url}\n{url}")
    yield received
    server.stop()


def night(folder, bad_day=None, **settings):
    """Post n is on day n % 8."""
    posts = [f"{ANGRY[n // 8]} outage" if n % 8 == bad_day else text for n, text in enumerate(CALM)]
    run = runs.build(folder, {NAME: posts}, days=8)
    announce(run, AlertSettings(**settings), str(folder))
    return run


def test_a_bad_day_is_announced_once_to_each_channel_even_if_one_is_down(hook, mails, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    hook.status = 500
    run = night(tmp_path, 7, quotes=True)
    (mail,) = mails
    text = mail.get_body(["plain"]).get_content()
    assert "had a bad day on Monday 9 March" in text and "outage" in text and "For example" in text
    assert "URL 1 (json)" in caplog.text and SECRET not in caplog.text
    assert holders(tmp_path, SECRET) == [] and not any(
        post in (tmp_path / "_alerts.json").read_text() for post in ANGRY
    )

    hook.status = 200
    for _ in range(2):
        announce(run, AlertSettings(), str(tmp_path))
    (message,) = hook.messages
    assert "against the usual" in message and len(mails) == 1
    assert caplog.text.count("was sent to URL 1") == caplog.text.count("No alert is due for URL 1") == 1
    assert not {"@", "<"} & set(message) and not any(post in message for post in ANGRY)


def test_an_old_event_is_no_news_but_a_rule_and_a_calm_night_can_be(hook, tmp_path):
    run = night(tmp_path, 3)
    assert run.rows("events") and hook.messages == []
    for _ in range(2):
        announce(run, AlertSettings(when_calm=True), str(tmp_path))
    announce(run, AlertSettings(rules=[{"negative_posts": 5}, {"negative_posts": 99}]), str(tmp_path))
    assert [message[:11] for message in hook.messages] == ["Nothing new", "acme ＠every"]
    assert (hook.messages[1].count("limit of 5"), hook.messages[1].count("limit of 99")) == (2, 0)


def test_a_stopped_feed_and_a_held_run_are_announced_once(hook, tmp_path):
    run = night(tmp_path)
    for hours in (1, 24, 24):
        run.manifest.started_at += timedelta(hours=hours)
        announce(run, AlertSettings(), str(tmp_path))
        assert len(hook.messages) == (hours > 1)
    run.manifest.alerts.gates_failed = ["gates.require_same_layout: /srv/feeds/x.csv is laid out anew."]
    announce(run, AlertSettings(), str(tmp_path))
    assert "has stopped" in hook.messages[0] and hook.messages[1].endswith("layout: x.csv is laid out anew.")


def test_the_command_announces_its_night_and_its_failure(hook, team):
    team.run("--set", "alerts.when_calm=true")
    for _ in range(2):
        team.run("--labels", team.target("missing"), code=2)
    calm, failed = hook.messages
    assert "140 posts of 2 targets" in calm
    assert "The run failed" in failed and "missing.parquet" in failed and str(team.folder) not in failed


def test_a_trial_names_the_url_that_fails_and_shows_none(hook, monkeypatch):
    assert tollspark("alerts", "test").code == 0 and len(hook.messages) == 1
    monkeypatch.setenv("TOLLSPARK_ALERT_URLS", f"{hook.url} nosuch://{SECRET} {SECRET}")
    result = tollspark("alerts", "test")
    assert (result.code, result.out.count("FAILED")) == (1, 2) and SECRET not in result.out + result.err


@pytest.mark.parametrize("text", ["@here", "<@U1>", "[a](http://b.c)", "www.b.c", "`a`\n# b", "<b>a</b>"])
def test_markup_is_defused(text):
    assert not any(mark in defused(text) for mark in ("@", "<", "[", "://", "www.", "`", "\n"))


def test_a_post_from_the_future_hides_no_bad_day(hook, tmp_path):
    run = night(tmp_path, 5)
    run.manifest.started_at = runs.START + timedelta(5)  # The last day's posts are now misdated.
    (tmp_path / "_alerts.json").unlink()
    announce(run, AlertSettings(), str(tmp_path))
    assert [message.count("had a bad day on Saturday 7 March") for message in hook.messages] == [1]


def test_a_feed_that_has_rested_as_long_before_has_not_stopped_but_one_that_left_the_input_has(hook, tmp_path):
    run = runs.build(tmp_path, {"acme": CALM, "rival": CALM}, days=8)
    announce(run, AlertSettings(), str(tmp_path))
    run = runs.build(tmp_path, {"acme": CALM}, days=9)
    for days, n_messages in (3, 1), (2, 1), (1, 2):
        run.manifest.started_at += timedelta(days)
        announce(run, AlertSettings(), str(tmp_path))
        assert [message[12:17] for message in hook.messages] == ["rival", "acme "][:n_messages]
