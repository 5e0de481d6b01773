import json
import re
from types import SimpleNamespace

import pyarrow as pa
import pytest

from tollspark.inputs.cleaning import COUNTS, POST, REJECT, Cleaner, Rules
from tollspark.inputs.paths import resolve
from tollspark.inputs.planning import plan_files
from tollspark.inputs.reading import pieces_of, read
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.inputs.stats import IngestStats


def staged(*inputs, role="targets", collections=(), excluded=(), piece_size=1 << 26, **options):
    """An ingest without Spark: everything up to the settling of repeated ids."""
    settings = InputSettings(**{"max_reject_share": 1} | options)
    specs = [one if isinstance(one, InputSpec) else InputSpec.parse(str(one)) for one in inputs]
    plans = plan_files(resolve(specs), role, settings)
    rules = Rules.of(plans, role, settings, collections, excluded)
    batches = []
    for file, plan in enumerate(plans):
        for piece in pieces_of(plan, file, piece_size):
            with open(plan.file.path, "rb") as stream:
                batches += Cleaner(plan, file, rules).stage(read(stream, plan, piece.start, piece.end))
    rows = pa.Table.from_batches(batches).to_pylist()
    counts = [(row["file"], *one) for row in rows if row["kind"] == COUNTS for one in json.loads(row["raw"])]
    summary = IngestStats(plans, rules, counts).summary()
    posts = [row for row in rows if row["kind"] == POST]
    for post in posts:
        post["own_id"] = None if re.fullmatch("h[0-9a-f]{20}", post["id"]) else post["id"]
    return SimpleNamespace(
        **dict(summary),
        summary=summary,
        posts=posts,
        texts=[post["text"] for post in posts],
        rejects=[(row["position"], row["reason"], row["raw"]) for row in rows if row["kind"] == REJECT],
        pick=lambda *names: [tuple(post[name] for name in names) for post in posts],
    )


@pytest.fixture(scope="session")
def load():
    return staged


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Write text or bytes to a file in a new folder."""

    def write(content, name="posts.dat"):
        path = tmp_path_factory.mktemp("input") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
