"""Artifacts stored by fingerprint, so that stages can be reused and resumed."""

import functools
import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

import numpy as np
from pydantic import BaseModel

from tollspark.core.stored import form_of
from tollspark.fs.files import file_system
from tollspark.store.codec import Stored, Subclass, is_whole, pack, unpack

CACHE_VERSION = 1


@dataclass(frozen=True)
class Ref(Generic[Stored]):
    """The name and type of an artifact."""

    kind: type[Stored]
    key: str
    subclass: Subclass | None = field(default=None, compare=False)
    """For a value with abstract fields."""

    @property
    def kind_name(self) -> str:
        """The name that its class is `stored` under."""
        if not (name := form_of(self.kind).name):
            raise TypeError(f"{self.kind} cannot be cached before it is declared with @stored.")
        return name

    @property
    def file_name(self) -> str:
        """The artifact's file in the cache folder."""
        return f"{self.kind_name}-{self.key}.npz"


def _plain(value: Any) -> Any:
    if isinstance(value, Ref):
        return value.key
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, bytes | np.ndarray):
        return hashlib.sha256(value if isinstance(value, bytes) else value.tobytes()).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"cannot fingerprint a {type(value).__name__}")


def fingerprint(*parts: Any) -> str:
    """A hash, in 24 hex digits, of JSON values, settings, arrays, bytes and references."""
    return hashlib.sha256(json.dumps(parts, default=_plain, sort_keys=True).encode()).hexdigest()[:24]


@functools.cache
def code_version() -> str:
    """A hash of the whole package's code. It keeps an upgrade from reusing cached work, and never causes a refit."""
    return fingerprint(sorted(path.read_bytes() for path in Path(__file__).parent.parent.rglob("*.py")))


class Cache:
    """Each artifact is one file, written whole or not at all. One that fails its checksums counts as missing."""

    def __init__(self, folder: str) -> None:
        self.files = file_system(folder)
        self.folder = f"{self.files.absolute(folder)}/v{CACHE_VERSION}"
        self.used: set[str] = set()
        """Names that this run has checked or written."""

    def path(self, ref: Ref) -> str:
        """Where the artifact is stored, whether or not it exists yet."""
        return f"{self.folder}/{ref.file_name}"

    def has(self, ref: Ref) -> bool:
        """Whether the artifact is stored and whole. If so, it counts as used by this run."""
        if ref.file_name not in self.used:
            try:
                whole = is_whole(self.read(ref))
            except OSError:
                return False
            if whole:
                self.used.add(ref.file_name)
        return ref.file_name in self.used

    def refs(self, kind: type[Stored]) -> list[Ref[Stored]]:
        """Those of the stored artifacts of one class, whole or not."""
        names = (
            re.fullmatch(rf"{form_of(kind).name}-(\w+)\.npz", one.name) for one in self.files.children(self.folder)
        )
        return [Ref(kind, name[1]) for name in names if name]

    def read(self, ref: Ref) -> bytes:
        """The artifact's packed bytes. Raises FileNotFoundError."""
        return self.files.read(self.path(ref))

    def load(self, ref: Ref[Stored]) -> Stored:
        """The artifact, unpacked as the type that the reference names."""
        return unpack(self.read(ref), ref.kind, self.path(ref), ref.subclass)

    def write(self, ref: Ref, content: bytes) -> None:
        """Store packed bytes under a reference, replacing what was there."""
        self.files.write(self.path(ref), content)
        self.used.add(ref.file_name)

    def add(self, kind: type[Stored], content: bytes) -> Ref[Stored]:
        """Store an artifact under the fingerprint of its own content."""
        ref = Ref(kind, fingerprint(content))
        if not self.has(ref):
            self.write(ref, content)
        return ref

    def add_value(self, value: Stored) -> Ref[Stored]:
        """Pack a value, and store it under the fingerprint of its content."""
        return self.add(type(value), pack(value))


@contextmanager
def scratch_cache(parent: str) -> Iterator[Cache]:
    """A cache that is gone afterwards. It lies in a folder that the executors can reach."""
    files = file_system(parent)
    existed, folder = files.info(parent) is not None, f"{parent}/_scratch-{secrets.token_hex(6)}"
    try:
        yield Cache(folder)
    finally:
        files.delete(folder)
        if not existed and not files.children(parent):
            files.delete(parent)
