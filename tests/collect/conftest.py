import json
import os

import pytest

from tests.collect.fake_x import TOKEN, FakeX
from tollspark.cli.collect import collect
from tollspark.collect.settings import CollectSettings
from tollspark.fs.local import LocalFiles


class Killed(BaseException):
    pass


class Account:
    """The fake server, an output folder, and the collector between them."""

    def __init__(self, x, output, monkeypatch):
        self.x, self.output = x, output
        self._changes_left = None
        for method in ("write", "delete"):
            monkeypatch.setattr(LocalFiles, method, self._mortal(getattr(LocalFiles, method)))

    def settings(self, *queries, **options):
        search = {"query": "kettle", "retweet_originals": True}
        queries = [{"name": "kettles"} | ({} if "ids" in q else search) | q for q in queries or [{}]]
        return CollectSettings(api_url=self.x.url, queries=queries, **options)

    def run(self, *queries, **options):
        """The first query's outcome."""
        return collect(self.settings(*queries, **options), str(self.output), self.x)[0][0]

    def pages(self, folder="kettles"):
        files = sorted((self.output / folder).glob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def ids(self, folder="kettles"):
        return sorted(post["id"] for page in self.pages(folder) for post in page["data"])

    def everything_stored(self):
        return "".join(file.read_text() for file in self.output.rglob("*") if file.is_file())

    def killed_after(self, changes, action):
        """Stop `action` once it has made so many changes to storage. False if it finished first."""
        self._changes_left = changes
        try:
            action()
        except Killed:
            return True
        finally:
            self._changes_left = None
        return False

    def _mortal(self, method):
        def change(files, path, *content):
            if self._changes_left is not None and "/_locks/" not in path:
                if self._changes_left == 0:
                    raise Killed
                self._changes_left -= 1
            method(files, path, *content)

        return change


@pytest.fixture
def x(monkeypatch):
    monkeypatch.setenv("X_BEARER_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = FakeX()
    yield server
    server.close()


@pytest.fixture
def account(x, tmp_path, monkeypatch):
    # No test cuts the power, and flushing to disk would take most of their time.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return Account(x, tmp_path / "collected", monkeypatch)
