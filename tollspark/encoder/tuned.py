"""Tuned weights as one safetensors file, which is named by a digest of its content."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from tollspark.core.errors import InputError
from tollspark.core.stored import stored
from tollspark.encoder.checkpoint import Checkpoint


@stored("tuned")
@dataclass(frozen=True)
class TunedWeights:
    """The bytes of a safetensors file."""

    content: np.ndarray

    def read(self, tuned_id: str) -> bytes:
        """Its bytes, for a spec that asks for the file of this id."""
        return self.content.tobytes()


def id_of(content: bytes) -> str:
    """The id under which a run stores the file of this content, among its models."""
    return f"tuned-{hashlib.sha256(content).hexdigest()[:24]}"


def serialise(weights: dict[str, np.ndarray], base: Checkpoint) -> bytes:
    """A file of these tensors, which records the digest and revision of the model that they change."""
    from safetensors.numpy import save

    return save(weights, {"base": json.dumps(base.model_dump(exclude={"name"}))})


def checked(content: bytes, tuned_id: str) -> bytes:
    """The same bytes. Raises InputError if they do not match their id."""
    if id_of(content) != tuned_id:
        raise InputError(f"models/{tuned_id}.safetensors is damaged. Restore it, or use another run.")
    return content


def deserialise(content: bytes, tuned_id: str) -> dict[str, np.ndarray]:
    """A file's tensors by name, among them the `head`."""
    from safetensors.numpy import load

    return load(checked(content, tuned_id))
