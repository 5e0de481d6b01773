import re
from collections import defaultdict
from types import SimpleNamespace

import pyarrow as pa
import pytest

from tollspark.inputs.cleaning import POSTS, REJECTS, Cleaner, Rules
from tollspark.inputs.paths import resolve
from tollspark.inputs.planning import plan_files
from tollspark.inputs.reading import pieces_of, read
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.inputs.stats import IngestStats

MICROS = pa.field("created_at", pa.int64())


def staged(*inputs, role="targets", collections=(), excluded=(), piece_size=1 << 26, **options):
    """An ingest without Spark: everything up to the settling of repeated ids."""
    settings = InputSettings(**{"max_reject_share": 1} | options)
    specs = [one if isinstance(one, InputSpec) else InputSpec.parse(str(one)) for one in inputs]
    plans = plan_files(resolve(specs), role, settings)
    rules = Rules.of(plans, role, settings, collections, excluded)
    rows, counts = defaultdict(list), []
    for file, plan in enumerate(plans):
        for piece in pieces_of(plan, file, piece_size):
            cleaner = Cleaner(plan, file, rules)
            with open(plan.file.path, "rb") as stream:
                for kind, batch in cleaner.clean(read(stream, plan, piece.start, piece.end)):
                    if kind == POSTS:
                        batch = batch.cast(batch.schema.set(batch.schema.get_field_index("created_at"), MICROS))
                    rows[kind] += batch.to_pylist()
            counts += [(file, *what, count) for what, count in cleaner.counter.items() if count]
    summary = IngestStats(plans, rules, counts).summary()
    posts = rows[POSTS]
    for post in posts:
        post["own_id"] = None if re.fullmatch("h[0-9a-f]{20}", post["id"]) else post["id"]
    return SimpleNamespace(
        **dict(summary),
        summary=summary,
        posts=posts,
        texts=[post["text"] for post in posts],
        rejects=[(int(row["position"].split()[-1]), row["reason"], row["raw"]) for row in rows[REJECTS]],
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
