"""A stand-in for the X API on loopback, with its own clock and its own bill. It shares no code with the collector."""

import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "AAAAfake%2Bbearer%3DtokenForTests0123456789"
DAY = 86400
EPOCH_MS = 1288834974657


def written_at(post_id):
    return ((int(post_id) >> 22) + EPOCH_MS) / 1000


def bad_request(parameter, message):
    return 400, {"errors": [{"parameters": {parameter: ["?"]}, "message": message}], "title": "Invalid Request"}


class FakeX:
    def __init__(self):
        self.now = float(int(time.time()))
        self.posts, self.requests, self.slept, self.tokens = {}, [], [], {}
        self.billed = 0
        self.script = []  # Replies to the next requests: None (normal), "hang", "drop", or (status, body[, headers]).
        self.page_length = lambda asked: asked
        self.says_post = False
        self.failing_ids = set()
        self.on_request = lambda: None
        self._closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.slept.append(seconds)
        self.now += seconds

    def add(self, text="kettle", ago=100, edits=None, **references):
        post_id = str(((int((self.now - ago) * 1000) - EPOCH_MS) << 22) + len(self.posts))
        post = {"id": post_id, "text": text[:280], "lang": "en"}
        post["created_at"] = f"{datetime.fromtimestamp(written_at(post_id), UTC):%Y-%m-%dT%H:%M:%S.000Z}"
        post["edit_history_tweet_ids"] = [*filter(None, [edits]), post_id]
        if len(text) > 280:
            post["note_tweet"] = {"text": text}
        if references:
            post["referenced_tweets"] = [{"type": kind, "id": target} for kind, target in references.items()]
        self.posts[post_id] = post
        return post_id

    def add_many(self, count, text="kettle", ago=100, step=1):
        return [self.add(f"{text} {index}", ago + index * step) for index in range(count)]

    def answer(self, route, asked, authorization):
        self.requests.append((route, asked))
        self.on_request()
        if authorization != f"Bearer {TOKEN}":
            return 401, {"title": "Unauthorized", "detail": f"Unauthorized: {authorization}"}
        scripted = self.script.pop(0) if self.script else None
        if isinstance(scripted, tuple):
            return scripted
        if self.says_post and "tweet.fields" in asked:
            return bad_request("tweet.fields", "The query parameter [tweet.fields] is not one of [post.fields]")
        if "post.fields" in asked and not set(asked["post.fields"].split(",")) <= {"created_at", "lang", "note_post"}:
            return bad_request("post.fields", "not one of [created_at,lang,note_post]")
        if "post.fields" in asked and asked.get("expansions", "referenced_posts") != "referenced_posts":
            return bad_request("expansions", "not one of [referenced_posts]")
        reply = self._lookup(asked) if route == "/2/tweets" else self._search(route, asked)
        if scripted == "hang":
            self._closed.wait(5)
        return None if scripted else reply

    def _refusal(self, route, asked):
        if asked.keys() & {"since_id", "until_id"} and asked.keys() & {"start_time", "end_time"}:
            return bad_request("mixed", "Invalid use of 'since_id' or 'until_id' with 'start_time' or 'end_time'")
        if not 10 <= int(asked.get("max_results", 10)) <= (500 if route.endswith("all") else 100):
            return bad_request("max_results", "out of range")
        if "end_time" in asked and _seconds(asked["end_time"]) > self.now - 10:
            return bad_request("end_time", "must be a minimum of 10 seconds prior to the request time")
        if route.endswith("recent"):
            for name, parse in (("since_id", written_at), ("until_id", written_at), ("start_time", _seconds)):
                if name in asked and parse(asked[name]) < self.now - 7 * DAY:
                    kind = "a tweet id created after" if name.endswith("id") else "on or after"
                    return bad_request(name, f"'{name}' must be {kind} seven days ago")
        if "next_token" in asked and self.tokens.get(asked["next_token"], [0])[0] != _without_token(asked):
            return bad_request("next_token", "not a valid token for these parameters")
        return None

    def _search(self, route, asked):
        if refusal := self._refusal(route, asked):
            return refusal
        days = 7 if route.endswith("recent") else 9999 if "since_id" in asked else 30
        start = _seconds(asked["start_time"]) if "start_time" in asked else self.now - days * DAY
        end = _seconds(asked["end_time"]) if "end_time" in asked else self.now - 30
        below = self.tokens[asked["next_token"]][1] if "next_token" in asked else int(asked.get("until_id", 1 << 63))
        found = [
            post
            for post in sorted(self.posts.values(), key=lambda post: -int(post["id"]))
            if asked["query"] in post["text"]
            and start <= written_at(post["id"]) < end
            and int(asked.get("since_id", 0)) < int(post["id"]) < below
        ]
        if "/counts/" in route:
            self.billed += 2 if route.endswith("all") else 1
            return 200, {"data": [{"tweet_count": len(found)}], "meta": {"total_tweet_count": len(found)}}
        shown = found[: self.page_length(int(asked["max_results"]))]
        meta = {"result_count": len(shown)}
        if shown:
            meta |= {"newest_id": shown[0]["id"], "oldest_id": shown[-1]["id"]}
        if len(shown) < len(found):
            meta["next_token"] = f"t{len(self.tokens)}"
            self.tokens[meta["next_token"]] = (_without_token(asked), int(shown[-1]["id"]) if shown else below)
        return self._page(shown, asked, {"meta": meta})

    def _lookup(self, asked):
        ids = asked["ids"].split(",")
        if len(ids) > 100:
            return bad_request("ids", "more than 100")
        served = [post_id for post_id in ids if post_id in self.posts and post_id not in self.failing_ids]
        problem = {True: "internal-error", False: "resource-not-found"}
        errors = [
            {"value": i, "resource_id": i, "type": f"https://example.com/2/problems/{problem[i in self.posts]}"}
            for i in ids
            if i not in served
        ]
        return self._page([self.posts[post_id] for post_id in served], asked, {"errors": errors} if errors else {})

    def _page(self, posts, asked, page):
        fields = {"id", "text", "edit_history_tweet_ids"}
        fields |= set(asked.get("tweet.fields", asked.get("post.fields", "")).replace("post", "tweet").split(","))
        fields |= {"referenced_tweets"} if asked.get("expansions") == "referenced_posts" else set()
        targets = {reference["id"] for post in posts for reference in post.get("referenced_tweets", [])}
        included = [self.posts[target] for target in sorted(targets)] if "expansions" in asked else []
        self.billed += len(posts) + len(included)

        def shaped(post):
            return {self._name(key): value for key, value in post.items() if key in fields}

        if posts:
            page["data"] = list(map(shaped, posts))
        if included:
            page["includes"] = {self._name("tweets"): list(map(shaped, included))}
        return 200, page

    def _name(self, key):
        return key.replace("tweet", "post") if self.says_post else key


def _seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def _without_token(asked):
    return {key: value for key, value in asked.items() if key != "next_token"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        reply = self.server.fake.answer(url.path, dict(parse_qsl(url.query)), self.headers["Authorization"])
        if reply is None:
            return
        status, body, *headers = reply
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers[0] if headers else {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
