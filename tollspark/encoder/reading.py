"""From posts to batches of token ids."""

import functools
import hashlib
import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tollspark.core.errors import InputError
from tollspark.core.subjects import SEPARATOR

_NOISE, _HANDLE = re.compile(r"^RT @\w+:?|https?://\S+|\{link\}"), re.compile(r"(?<!\w)@\w+")
_MAX_CHARACTERS = 40_000


def cleaned(text: str) -> str:
    """Drop links and the names in handles, which say nothing of sentiment and are a fifth of a tweet's tokens."""
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]} {text[-_MAX_CHARACTERS // 2 :]}"
    return " ".join(_HANDLE.sub("@", _NOISE.sub("", html.unescape(text))).split())


def with_subjects(texts: Sequence[str], subjects: Sequence[str] | None) -> list[str]:
    """Each text with its subject's name between stars: in place of every mention, or else at the end."""
    if subjects is None:
        return list(texts)
    return [_marked(text, subject) if subject else text for text, subject in zip(texts, subjects, strict=True)]


def _marked(text: str, subject: str) -> str:
    mark = f" * {subject.split(SEPARATOR)[0]} * "
    marked, count = _mentions(subject).subn(lambda _: mark, _NOISE.sub("", text))
    return marked if count else marked + mark


@functools.lru_cache(1024)
def _mentions(subject: str) -> re.Pattern[str]:
    aliases = sorted(filter(None, subject.split(SEPARATOR)), key=len, reverse=True) or [subject]
    return re.compile(rf"[@#]?(?<!\w)(?:{'|'.join(map(re.escape, aliases))})(?!\w)", re.IGNORECASE)


def reading_keys(texts: Sequence[str]) -> np.ndarray:
    """Hash what a transformer reads of each text, as int64 of shape (texts,)."""
    digests = (hashlib.blake2b(cleaned(text).encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")


class BatchTokenizer:
    """The tokenizer in a model's folder, limited to `max_tokens` a text."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        from tokenizers import Tokenizer

        self.max_tokens = max_tokens
        try:
            if (folder / "tokenizer.json").exists():
                self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            else:
                from transformers import AutoTokenizer

                self.tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
        except Exception as error:
            raise InputError(f"Cannot load the tokenizer in {folder} ({error}). Save it beside the model.") from None
        # Without its files, transformers makes a tokenizer of the special tokens alone, to which all text is unknown.
        if self.tokenizer.get_vocab_size() <= len(self.tokenizer.get_added_tokens_decoder()) + 1:
            raise InputError(f"The tokenizer in {folder} has no vocabulary. Save the model's tokenizer beside it.")
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def ids(self, text: str) -> list[int]:
        """Clean and tokenize a text. One that is too long keeps its beginning and its end."""
        ids, tail = self.tokenizer.encode(cleaned(text)).ids or [0], self.max_tokens // 3
        return ids if len(ids) <= self.max_tokens else ids[: self.max_tokens - tail] + ids[-tail:]

    def has_whole(self, word: str) -> bool:
        """Whether the vocabulary holds this word as one token."""
        ids = self.tokenizer.encode(f" {word}", add_special_tokens=False).ids
        return len(ids) == 1 and self.tokenizer.decode(ids).strip() == word

    def batches(self, texts: Sequence[str], batch_tokens: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield places in `texts`, and their ids (texts, length). A batch holds one length, so nothing is padded."""
        ids = [self.ids(text) for text in texts]
        lengths = np.array([len(one) for one in ids])
        for length in np.unique(lengths):
            places, size = np.flatnonzero(lengths == length), max(1, batch_tokens // length)
            for start in range(0, len(places), size):
                batch = places[start : start + size]
                yield batch, np.array([ids[place] for place in batch], np.int64)
