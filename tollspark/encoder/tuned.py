"""Tuned weights as one safetensors file, which a process holds by the digest of its content."""

import functools
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np

from tollspark.core.errors import InputError
from tollspark.encoder.checkpoint import Checkpoint, require_extra, sent_by_spark


def file_name(digest: str) -> str:
    """The name of these weights' file, in a run's `models/` and on executors."""
    return f"tuned-{digest}.safetensors"


def digest_of(content: bytes) -> str:
    """The 24 hex digits by which a model names the file of this content."""
    return hashlib.sha256(content).hexdigest()[:24]


def serialise(weights: dict[str, np.ndarray], base: Checkpoint) -> bytes:
    """A safetensors file of these tensors, which records the digest and revision of the model that they change."""
    from safetensors.numpy import save

    return save(weights, {"base": json.dumps(base.model_dump(exclude={"name"}))})


def hold(content: bytes) -> str:
    """Make a file's weights available to this process for as long as it lasts. Gives their digest."""
    path = Path(scratch().name, file_name(digest := digest_of(content)))
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as stream:
            stream.write(content)
        Path(stream.name).replace(path)
    return digest


def held_path(digest: str) -> Path | None:
    """Where this process holds these weights, or Spark put them for it."""
    own = Path(scratch().name, file_name(digest))
    return own if own.exists() else sent_by_spark(file_name(digest))


def load_tuned(digest: str | None) -> dict[str, np.ndarray]:
    """The held tensors by name, among them the `head`. A frozen encoder, whose digest is None, has none."""
    if digest is None:
        return {}
    require_extra()
    from safetensors.numpy import load_file

    if (path := held_path(digest)) is None:
        raise InputError(f"The weights in models/{file_name(digest)} are not at hand. Open the model from its run.")
    return load_file(path)


@functools.cache
def scratch() -> tempfile.TemporaryDirectory:
    """A folder that lasts as long as the process, since executors that start late fetch from it too."""
    return tempfile.TemporaryDirectory(prefix="tollspark-models-")
