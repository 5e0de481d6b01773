"""A batch of posts, read once for any number of models."""

import numpy as np
import pyarrow as pa

from tollspark.model.pooled import Pooled, meaningful
from tollspark.text.features import keys_of, read
from tollspark.text.language import PostLanguages
from tollspark.text.product import holds_marked
from tollspark.text.tokens import Texts, tokenize

STATUSES = ("ok", "no_known_words", "unsupported_language")


OK, NO_KNOWN_WORDS, UNSUPPORTED_LANGUAGE = range(3)


class Batch:
    """Posts, read once for any number of models."""

    def __init__(self, texts: Texts, stated_languages: pa.Array | None = None) -> None:
        self.tokens = tokenize(texts)
        self.reading, self.keys = read(self.tokens), keys_of(self.tokens)
        self.languages = PostLanguages.of(self.tokens, stated_languages)
        self._seen: dict[int, tuple[Pooled, np.ndarray, np.ndarray]] = {}

    def against(self, pooled: Pooled) -> tuple[np.ndarray, np.ndarray]:
        """Every post's status and pooled log-odds. Many targets share one pooled classifier."""
        if id(pooled) not in self._seen:
            tokens = self.tokens
            unknown = ~holds_marked(tokens.post_starts, tokens.words, pooled.knows(tokens))
            status = np.where(self.languages.outside(pooled.languages), UNSUPPORTED_LANGUAGE, unknown * NO_KNOWN_WORDS)
            log_odds = pooled.linear.apply(self.reading, np.arange(tokens.n_posts), self.keys)
            self._seen[id(pooled)] = pooled, status, log_odds
        return self._seen[id(pooled)][1:]

    def only_in(self, languages: list[str], pooled: Pooled) -> np.ndarray:
        """Posts in one of these languages, and in none that the sources have."""
        unsupported = self.against(pooled)[0] == UNSUPPORTED_LANGUAGE
        return unsupported & ~self.languages.outside([*pooled.languages, *languages])

    def known_word_share(self, pooled: Pooled) -> float:
        words = meaningful(self.tokens)[self.tokens.words]
        return float(pooled.knows(self.tokens)[self.tokens.words][words].mean()) if words.any() else 0.0
