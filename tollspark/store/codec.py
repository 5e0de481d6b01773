"""Dataclasses as `.npz` files of arrays plus one JSON document. Never pickles, so opening one runs no code."""

import dataclasses
import functools
import io
import json
import types
import typing
import zipfile
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from tollspark.core.errors import InputError, require_readable
from tollspark.core.stored import form_of

Stored = TypeVar("Stored")

_DAMAGE = (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError, RuntimeError)
_hints = functools.cache(typing.get_type_hints)


class DamagedFile(InputError):
    """The bytes are not a whole bundle."""


def pack(value: Any) -> bytes:
    arrays: dict[str, Any] = {}
    document = {"format_version": form_of(type(value)).version, "value": _flatten(value, "value", arrays)}
    document["n_arrays"] = len(arrays)
    stream = io.BytesIO()
    np.savez(stream, document=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)
    return stream.getvalue()


def unpack(content: bytes, kind: type[Stored], name: str = "This file") -> Stored:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = dict(archive)
        document = json.loads(arrays["document"].tobytes())
    except _DAMAGE as error:
        raise DamagedFile(f"{name} is damaged ({error}). Restore it, or use another run.") from None
    require_readable(document.get("format_version"), form_of(kind).version, name)
    if len(arrays) - 1 != document.get("n_arrays"):
        raise DamagedFile(f"{name} is damaged (an array is missing). Restore it, or use another run.")
    return _rebuild(document["value"], kind, arrays)


def is_whole(content: bytes) -> bool:
    """Whether every part matches its checksum."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            document = json.loads(np.load(io.BytesIO(archive.read("document.npy"))).tobytes())
            return archive.testzip() is None and len(archive.namelist()) == document["n_arrays"] + 1
    except _DAMAGE:
        return False


def _flatten(value: Any, path: str, arrays: dict[str, Any]) -> Any:
    """The JSON form of a value. Arrays move to `arrays`, and leave their name behind."""
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return path
    if sparse.issparse(value):
        return _flatten([value.data, value.indices, value.indptr, value.shape], path, arrays)
    if dataclasses.is_dataclass(value):
        unset = {
            field.name for field in dataclasses.fields(value) if field.default is getattr(value, field.name) is None
        }
        value = {key: getattr(value, name) for name, key in form_of(type(value)).fields.items() if name not in unset}
    if isinstance(value, dict):
        return {name: _flatten(item, f"{path}.{name}", arrays) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_flatten(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _rebuild(value: Any, kind: Any, arrays: dict[str, np.ndarray]) -> Any:
    if value is None:
        return None
    if isinstance(kind, types.UnionType) or typing.get_origin(kind) is typing.Union:
        kind = typing.get_args(kind)[0]
    if kind is np.ndarray:
        return arrays[value]
    if kind is sparse.csr_matrix:
        return sparse.csr_matrix(tuple(arrays[name] for name in value[:3]), shape=value[3])
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        held = {name: value[key] for name, key in form_of(kind).fields.items() if key in value}
        return kind(**{name: _rebuild(item, _hints(kind)[name], arrays) for name, item in held.items()})
    if typing.get_origin(kind) is list:
        return [_rebuild(item, typing.get_args(kind)[0], arrays) for item in value]
    if typing.get_origin(kind) is dict:
        return {name: _rebuild(item, typing.get_args(kind)[1], arrays) for name, item in value.items()}
    return value
