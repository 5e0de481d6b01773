"""A night against a real chat server, whose tiny model gives poor replies. Run: python -m tests.drills.llm

It needs the `encoder` and `llm` extras, and fastapi, uvicorn and accelerate.
"""

import json
import sys
from pathlib import Path

from tests.drills.common import (
    SAMPLE,
    TOLLSPARK,
    check,
    free_ports,
    is_listening,
    kill,
    latest,
    results,
    start,
    wait_for,
    workplace,
)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main():
    folder, (port,) = workplace("llm"), free_ports(1)
    serve = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--host", "127.0.0.1", "--port", port]
    server = start(serve, folder / "server.log")

    def night(name, path):
        settings = [f"llm.url=http://127.0.0.1:{port}{path}", f"llm.model={MODEL}", "llm.posts=10", "llm.batch=2"]
        options = [word for one in (*settings, "llm.parallel=1") for word in ("--set", one)]
        command = [*TOLLSPARK, "run", "--targets", SAMPLE / "targets.csv", "--output", folder / "out", *options]
        return start(command, folder / f"{name}.log").wait()

    try:
        wait_for(lambda: is_listening(port), "the server")
        check(night("wrong", "/v2") == 2 and "llm.url" in (folder / "wrong.log").read_text(), "a wrong URL is refused")
        check(night("first", "/v1") == 0, "the night is published")
    finally:
        kill(server)
    manifest = json.loads((latest(folder / "out") / "manifest.json").read_text())
    usage, scores = manifest["llm"], results(latest(folder / "out"))["scores"]
    print({name: value for name, value in usage.items() if name != "targets"}, *manifest["warnings"], sep="\n")
    check(0 < usage["posts"] <= 20 and usage["input_tokens"] > 0, "the server was asked, within the budget")
    check(len(scores) == manifest["counts"]["targets"]["kept"], "every post has a label")
    check(sum(row["scored_by"] == "llm" for row in scores) >= usage["answers"], "each valid answer stands")


if __name__ == "__main__":
    main()
