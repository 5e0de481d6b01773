"""The names under which values are stored. They are spelled out, so that renaming code changes no file or hash."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)


class StoredForm(NamedTuple):
    """A dataclass's name in files, the stored name of each of its fields, and its format version."""

    name: str
    fields: dict[str, str]
    version: int


_FORMS: dict[type, StoredForm] = {}


def stored(name: str, fields: str = "", version: int = 1) -> Callable[[Class], Class]:
    """Declare how a dataclass is stored.

    A class that outlives the cache, in a model or in a model's fingerprints, lists the stored names of its `fields` in
    order. A new field needs a default; while it is None it is left out, so earlier hashes still match.
    """

    def declare(kind: Class) -> Class:
        own = [field.name for field in dataclasses.fields(kind)]
        _FORMS[kind] = StoredForm(name, dict(zip(own, fields.split() or own, strict=True)), version)
        return kind

    return declare


def form_of(kind: type) -> StoredForm:
    """The declared form of a dataclass. One that only occurs inside cached values needs no declaration."""
    return _FORMS.get(kind) or StoredForm("", {field.name: field.name for field in dataclasses.fields(kind)}, 1)
