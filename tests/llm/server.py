"""A chat endpoint on the loopback interface, which commits the faults that it is told to."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Chat(ThreadingHTTPServer):
    """`label` answers for a text. `fault` takes a request's body and posts, and may give the name of a fault."""

    def __init__(self, label, fault):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.label, self.fault, self.requests = label, fault, []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    @property
    def texts(self):
        return [post["text"] for _, body in self.requests for post in json.loads(body["messages"][-1]["content"])]

    def handle_error(self, *_):
        """A client that has timed out is gone before its reply."""


@contextmanager
def serving(label=lambda text: "positive", fault=lambda body, posts: None):
    with Chat(label, fault) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def _completion(content, finish="stop", refusal=None, usage=True):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    counts = {"prompt_tokens": 100, "completion_tokens": 7} if usage else None
    return 200, {"choices": [{"index": 0, "finish_reason": finish, "message": message}], "usage": counts}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if isinstance(posts := json.loads(body["messages"][-1]["content"]), dict):
            return self._send(*_completion(json.dumps({theme: f"Name of {theme}" for theme in posts})))
        self.server.requests.append((self.headers, body))
        labels = {post["id"]: self.server.label(post["text"]) for post in posts}
        right, first, fault = json.dumps(labels), posts[0]["id"], self.server.fault(body, posts)

        def error(status, code):
            return status, {"error": {"code": code, "message": f"{self.headers['authorization']} {posts}"}}

        time.sleep(0.5 * (fault == "slow"))
        status, reply = {
            "limited": error(429, "rate_limit_exceeded"),
            "spent": error(429, "insufficient_quota"),
            "down": error(503, None),
            "wrong key": error(401, "invalid_api_key"),
            "wrong model": error(404, "model_not_found"),
            "unknown field": error(400, "unsupported_parameter"),
            "filtered prompt": error(400, "content_filter"),
            "moved": (307, {}),
            "web page": (200, "<html>Welcome</html>"),
            "error as a reply": (200, {"error": "overloaded"}),
            "refusal": _completion(None, refusal="I cannot help with that."),
            "filtered reply": _completion(None, "content_filter"),
            "cut": _completion(right[:-9], "length"),
            "empty": _completion(None, "length"),
            "prose": _completion("They are all {rather} positive."),
            "refusal in words": _completion("I cannot help with that."),
            "off the scale": _completion(json.dumps(labels | {first: "great"})),
            "twice": _completion(f'{right[:-1]}, "{first}": "negative", "0": "negative"}}'),
            "fenced": _completion(f'<think>{{"{first}": "negative"}}</think>```json\n{right}\n```', usage=False),
        }.get(fault) or _completion(right)
        return self._send(status, reply)

    def _send(self, status, reply):
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        headers = {"content-type": "text/html" if isinstance(reply, str) else "application/json", "location": "/other"}
        for name, value in (headers | {"content-length": len(content), "retry-after-ms": 1}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
