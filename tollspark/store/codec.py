"""Dataclasses as `.npz` files of arrays plus one JSON document. Never pickles, so opening one runs no code."""

import dataclasses
import functools
import inspect
import io
import json
import types
import typing
import zipfile
from abc import ABC
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from tollspark.core.errors import InputError, require_readable
from tollspark.core.stored import form_of
from tollspark.model.trust import Trust

Document = dict[str, Any]
Arrays = dict[str, np.ndarray]

Stored = TypeVar("Stored")
Subclass = Callable[[str], type]
"""Finds a class by its stored name, where a field's type is abstract."""

_DAMAGE = (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError, RuntimeError)
_hints = functools.cache(typing.get_type_hints)


def _joint_to_views(model: Document, arrays: Arrays) -> None:
    """Version 1 kept the encoder and all outside models in one `joint`, with their outputs side by side."""
    if (joint := model.pop("joint")) is None:
        return
    readings, width, views = arrays[joint["readings"]], arrays[joint["head"]].shape[1], list[Document]()

    def added(values: np.ndarray) -> str:
        arrays[name := f"migrated.{len(arrays)}"] = values
        return name

    def external(kind: str, opinion: Document, keys: str, scores: str) -> Document:
        return {"kind": kind, "weight": opinion["weight"], "quantiles": opinion, "keys": keys, "scores": scores}

    if joint["encoder"]:
        own = {name: joint[name] for name in ("head", "word_weight", "keys")}
        views.append(own | {"kind": "encoder", "spec": joint["encoder"], "outputs": added(readings[:, :width])})
    for column, one in enumerate(joint["classifiers"], width):
        scores = added(readings[:, column])
        views.append(external("classifier", one["opinion"], joint["keys"], scores) | {"spec": one["spec"]})
    views += [external("table", one["opinion"], one["keys"], one["scores"]) for one in joint["tables"]]
    model["ensemble"] = joint | {"views": views, "distilled": joint["lesson"]}


def _one_estimator(model: Document, arrays: Arrays) -> None:
    """An earlier estimator's confusion matrix is left unread. A model of version 1 knew of no near source."""
    model.setdefault("trust", dataclasses.asdict(Trust.at(0, 0, False, len(arrays[model["label_offsets"]]))))


MIGRATIONS: dict[tuple[str, int], Callable[[Document, Arrays], None]] = {
    ("targetmodel", 1): _joint_to_views,
    ("targetmodel", 2): _one_estimator,
}
"""By stored name and the version that each starts from. They change the document in place."""


class DamagedFile(InputError):
    """The bytes are not a whole stored value."""


def pack(value: Any) -> bytes:
    """A dataclass as bytes. Equal values give equal bytes."""
    arrays: dict[str, Any] = {}
    document = {"format_version": form_of(type(value)).version, "value": _flatten(value, "value", arrays)}
    document["n_arrays"] = len(arrays)
    stream = io.BytesIO()
    np.savez(stream, document=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)
    return stream.getvalue()


def unpack(content: bytes, kind: type[Stored], name: str = "This file", subclass: Subclass | None = None) -> Stored:
    """The value that `pack` made these bytes of, in this or an earlier release. `name` is for messages."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = dict(archive)
        document = json.loads(arrays["document"].tobytes())
    except _DAMAGE as error:
        raise DamagedFile(f"{name} is damaged ({error}). Restore it, or use another run.") from None
    require_readable(document.get("format_version"), form_of(kind).version, name)
    if len(arrays) - 1 != document.get("n_arrays"):
        raise DamagedFile(f"{name} is damaged (an array is missing). Restore it, or use another run.")
    for version in range(document["format_version"], form_of(kind).version):
        MIGRATIONS[form_of(kind).name, version](document["value"], arrays)
    return _rebuild(document["value"], kind, arrays, subclass)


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
        form = form_of(type(value))
        tag: dict[str, Any] = {"kind": form.name} if isinstance(value, ABC) else {}
        value = tag | {key: getattr(value, name) for name, key in form.fields.items() if name not in unset}
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, dict):
        return {name: _flatten(item, f"{path}.{name}", arrays) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_flatten(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _rebuild(value: Any, kind: Any, arrays: dict[str, np.ndarray], subclass: Subclass | None) -> Any:
    if value is None:
        return None
    if isinstance(kind, types.UnionType) or typing.get_origin(kind) is typing.Union:
        kind = typing.get_args(kind)[0]
    if kind is np.ndarray:
        return arrays[value]
    if kind is sparse.csr_matrix:
        return sparse.csr_matrix(tuple(arrays[name] for name in value[:3]), shape=value[3])
    if subclass and inspect.isabstract(kind):
        kind = subclass(value["kind"])
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind.model_validate(value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        held = {name: value[key] for name, key in form_of(kind).fields.items() if key in value}
        return kind(**{name: _rebuild(item, _hints(kind)[name], arrays, subclass) for name, item in held.items()})
    if typing.get_origin(kind) is list:
        return [_rebuild(item, typing.get_args(kind)[0], arrays, subclass) for item in value]
    if typing.get_origin(kind) is dict:
        return {name: _rebuild(item, typing.get_args(kind)[1], arrays, subclass) for name, item in value.items()}
    return value
