"""What a post's label is about: the subjects that the user names, and the keys that tell a text's rows apart."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.schemas import SUBJECT_COLUMNS

SEPARATOR = "|"
"""Stands between the aliases of a subject, of which the first is its name."""

_BEFORE_RIVALS = "\x1f"
_GAP = r"[^\pL\pN]"
_MAX_LENGTH = 100


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def _pattern(alias: str) -> str:
    """Scripts that put no spaces between words get no word boundaries."""
    words = f"{_GAP}{{0,3}}".join(re.findall(r"[^\W_]+", alias))
    return words if re.search("[\u0e00-\u0eff\u3040-\ud7af]", alias) else f"(^|{_GAP}){words}($|{_GAP})"


class Subjects:
    """The subjects of `input.subjects`, from each one's name to its other aliases."""

    def __init__(self, aliases: Mapping[str, Sequence[str]] | None = None) -> None:
        self._aliases = {name: (name, *others) for name, others in sorted((aliases or {}).items())}
        self.names = list(self._aliases)

    @property
    def setting(self) -> dict[str, list[str]]:
        """The value of `input.subjects` that makes these."""
        return {name: list(aliases[1:]) for name, aliases in self._aliases.items()}

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        return {_letters(alias): name for name, aliases in self._aliases.items() for alias in aliases}

    def name_of(self, spelling: str | None) -> str | None:
        """Give the name of the subject that has this alias, or else the spelling itself; None if it is blank."""
        plain = " ".join((spelling or "").split())[:_MAX_LENGTH]
        return self._by_letters.get(_letters(plain), plain) or None

    def with_aliases(self, subjects: Sequence[str | None], rivals: Sequence[str | None]) -> list[str] | None:
        """Give each post's subject as `Batch` and `Sample` take it, or "". None if no post has one.

        That is its name and aliases, and then those of its `rivals`: the text's other subjects, with "|" between them.
        """

        def spelled(spelling: str | None) -> str:
            return SEPARATOR.join(self._aliases.get(name := self.name_of(spelling) or "", [name]))

        pairs = list(zip(subjects, rivals, strict=True))
        found = {pair: spelled(pair[0]) for pair in set(pairs)}
        for pair in (pair for pair in found if found[pair] and pair[1]):
            found[pair] += _BEFORE_RIVALS + SEPARATOR.join(map(spelled, str(pair[1]).split(SEPARATOR)))
        return [found[pair] for pair in pairs] if any(found.values()) else None

    def of_rows(self, rows: pa.Table) -> list[str] | None:
        """Apply `with_aliases` to a table of posts or scores."""
        return self.with_aliases(*(rows[name].to_pylist() for name in SUBJECT_COLUMNS))

    def rivals_in(self, texts: Sequence[str], subjects: Sequence[str | None]) -> list[str | None]:
        """Give, for each text with a subject, the others of these subjects that it names."""
        if not (self.names and any(subjects)):
            return [None] * len(texts)
        named = self.named_in(pa.array([text.encode(errors="replace").decode() for text in texts], pa.string()))
        return [
            SEPARATOR.join(self.names[place] for place in np.flatnonzero(row) if self.names[place] != own)
            for row, own in zip(named, map(self.name_of, subjects), strict=True)
        ]

    def named_in(self, texts: pa.Array) -> np.ndarray:
        """Mark, with shape (len(texts), len(names)), the subjects that each text names outside its links."""
        prose = pc.replace_substring_regex(texts, r"https?://\S+", " ")
        found = np.zeros((len(texts), len(self.names)), bool)
        for place, aliases in enumerate(self._aliases.values()):
            marks = pc.match_substring_regex(prose, "|".join(map(_pattern, aliases)), ignore_case=True)
            found[:, place] = marks.fill_null(False).to_numpy(zero_copy_only=False)
        return found


def split_rivals(subjects: Sequence[str] | None) -> tuple[list[str] | None, list[str] | None]:
    """Part what `with_aliases` gave into each post's own aliases and its rivals'. Each is None if no post has any."""
    if subjects is None:
        return None, None
    parts = [one.partition(_BEFORE_RIVALS) for one in subjects]
    return [part[0] for part in parts], [part[2] for part in parts] if any(part[2] for part in parts) else None


def with_rivals(names: "Sequence[str] | pa.Array | pa.ChunkedArray | None", rivals: Sequence[str] | None) -> Any:
    """Add each post's rivals to the names that are masked in it. Either may be None."""
    if names is None or rivals is None:
        return rivals if names is None else names
    own = names.to_pylist() if isinstance(names, pa.Array | pa.ChunkedArray) else names
    return [SEPARATOR.join(filter(None, pair)) for pair in zip(own, rivals, strict=True)]


def keys_with_subjects(text_keys: np.ndarray, subjects: Sequence[str | None] | None) -> np.ndarray:
    """Mix each post's subject into its text key (n,). A post without one keeps its key, and aliases do not count."""
    if subjects is None:
        return text_keys
    hashes = {one: _hash(one.partition(_BEFORE_RIVALS)[0].split(SEPARATOR)[0]) if one else 0 for one in set(subjects)}
    return text_keys ^ np.array([hashes[one] for one in subjects], np.int64)


def row_id(post_id: str, subject: str) -> str:
    """Give the id that an ingest gives to one row of a post with several subjects."""
    return f"{post_id}~{hashlib.sha256(subject.lower().encode(errors='replace')).hexdigest()[:20]}"


def _hash(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.lower().encode(errors="replace")).digest()[:8], signed=True)
