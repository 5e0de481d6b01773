"""The names that a target was collected by. They are masked, since a brand called "Smile" is no praise."""

import functools
import re
from dataclasses import replace

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tollspark.core.subjects import SEPARATOR
from tollspark.learn.pivots import terms_of
from tollspark.model.linear import Linear, Pooled
from tollspark.text.features import FEATURE_VERSION, term_names, vectorize
from tollspark.text.lexicon import CLAUSE_END, FILLER, LONG_POST, NEGATOR, PRONOUN, entries
from tollspark.text.product import column_counts
from tollspark.text.tokens import tokenize
from tollspark.training.sample import Sample

# A search term is in this share of the posts, and so many times rarer in the sources.
_SHARE, _RATIO = 0.35, 5
# In a crisis half the posts may say "terrible", so a sentiment word must be in nearly all.
_SHARE_WITH_SENTIMENT = 0.8
_MIN_POSTS, _READ_POSTS, _MAX_RIVALS = 20, 2000, 50
# Stop words that may well be a name, as in "Kindle Fire" and "Pokemon Go".
_CONTENT_WORDS = frozenset(
    "back bill bottom call cry detail empty fill find fire first front full go interest mill move name part serious "  # noqa: SIM905
    "show side sincere system thick thin top".split()
)


def masks_grammar(names: str) -> bool:
    """Whether a model's `names` hide a negator, or a word such as "but" that ends a clause."""
    return any(_letters(name) in _spellings(NEGATOR | CLAUSE_END) for name in names.split(SEPARATOR))


def _letters(name: str) -> str:
    """Masking compares nothing else, so the name "Can-T" hides "can't"."""
    return re.sub(r"[\W_]+", "", name.casefold())


@functools.cache
def _spellings(roles: int) -> frozenset[str]:
    """The letters of the words and idioms that have any of these roles. Emoticons have roles too, and are left out."""
    known = entries(FEATURE_VERSION)
    return frozenset(_letters(word) for word in known if known[word].roles & roles and re.fullmatch("[a-z' ]+", word))


def _is_function_word(term: str) -> bool:
    is_stop_word = term in ENGLISH_STOP_WORDS and term not in _CONTENT_WORDS
    return is_stop_word or _letters(term) in _spellings(FILLER | PRONOUN)


def named_source(source: Sample, name: str) -> Sample:
    """A source whose own name will be masked, unless that may be the name of its one class."""
    return replace(source, name=_alias(name)) if len(np.unique(source.labels)) > 1 else source


def _alias(name: str) -> str:
    # A collection may be called "no", after a country.
    alias = name.replace(SEPARATOR, " ")
    return "" if masks_grammar(alias) else alias


def names_of(collection: str, sample: Sample, pooled: Pooled) -> str:
    """A target's own name, its search terms and its subjects if they are few, with SEPARATOR between them."""
    common, known = Linear(pooled.common_columns, pooled.common_shares), entries(FEATURE_VERSION)
    own, subjects = _alias(collection), sorted(set(sample.subject_list or ()) - {""})
    is_common = own.isalpha() and common.weights_at(np.sort(terms_of(vectorize([own])).indices)).any()
    # In a post about one subject, the others are its rivals.
    rivals = [alias for subject in subjects for alias in subject.split(SEPARATOR) if not masks_grammar(alias)]
    names = [own] * bool(own and not is_common) + rivals * (len(subjects) <= _MAX_RIVALS)
    if len(posts := sample.head(_READ_POSTS)) < _MIN_POSTS:
        return SEPARATOR.join(names)

    columns, counts = column_counts(terms_of(vectorize(posts.texts)), int(_SHARE * len(posts)))
    topical = _is_topical(posts, counts, common.weights_at(columns))
    spelt = zip(term_names(posts.texts, columns[topical]), counts[topical] / len(posts), strict=True)
    shares = {
        term: share
        for term, share in spelt
        if term.replace(" ", "").isalnum()
        and not (_is_function_word(term) or any(map(masks_grammar, [term, *term.split()])))
    }
    polar = {term for term in shares if any(word in known and known[word].valence for word in term.split())}
    phrases = [term for term in polar if " " in term and shares[term] >= _SHARE_WITH_SENTIMENT]
    for term in shares:
        # "Best" is masked in "Best Buy" alone.
        in_phrase = term in polar and any(term in phrase.split() for phrase in phrases)
        if " " not in term and not in_phrase and (term not in polar or shares[term] >= _SHARE_WITH_SENTIMENT):
            names.append(term)
    return SEPARATOR.join([*names, *sorted(phrases)])


def _is_topical(posts: Sample, counts: np.ndarray, source_shares: np.ndarray) -> np.ndarray:
    """Which terms (d,) are in too many posts for ordinary words. A long post counts as several short ones."""
    chances = np.maximum(np.diff(tokenize(posts.texts).post_starts) / LONG_POST, 1)
    least_shares = np.clip(_RATIO * source_shares, _SHARE, 1)
    expected_without = ((1 - least_shares[:, None]) ** chances).sum(axis=1)
    # Where posts are so long that an ordinary word would be in them all, being in them all shows nothing.
    return np.maximum(len(posts) - counts, 1) <= np.round(expected_without)
