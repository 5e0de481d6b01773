"""The names that a target was collected by. They are masked, since a brand called "Smile" is no praise."""

from dataclasses import replace

import numpy as np

from tollspark.core.subjects import SEPARATOR
from tollspark.learn.algorithms.pivots import terms_of
from tollspark.learn.sample import Sample
from tollspark.model.linear import Linear
from tollspark.model.pooled import Pooled
from tollspark.text.columns import column_counts
from tollspark.text.features import FEATURE_VERSION, term_names, vectorize
from tollspark.text.lexicon import NEGATORS, entries

# A search term is in this share of the posts, and so many times rarer in the sources.
_SHARE, _RATIO = 0.35, 5
# In a crisis half the posts may say "terrible", so a sentiment word must be in nearly all.
_SHARE_WITH_SENTIMENT = 0.8
_MIN_POSTS, _READ_POSTS, _MAX_RIVALS = 20, 2000, 50


def named_source(source: Sample, name: str) -> Sample:
    """A source whose own name will be masked, unless that may be the name of its one class."""
    return replace(source, name=_alias(name)) if len(np.unique(source.labels)) > 1 else source


def _alias(name: str) -> str:
    # A collection may be called "no", after a country.
    return "" if name.lower() in NEGATORS else name.replace(SEPARATOR, " ")


def names_of(collection: str, sample: Sample, pooled: Pooled) -> str:
    """A target's own name, its search terms and its subjects if they are few, with SEPARATOR between them."""
    common, known = Linear(pooled.common_columns, pooled.common_shares), entries(FEATURE_VERSION)
    own, subjects = _alias(collection), sorted(set(sample.subject_list or ()) - {""})
    is_common = own.isalpha() and common.weights_at(np.sort(terms_of(vectorize([own])).indices)).any()
    # In a post about one subject, the others are its rivals.
    names = [own] * bool(own and not is_common) + subjects * (len(subjects) <= _MAX_RIVALS)
    if len(posts := sample.head(_READ_POSTS)) < _MIN_POSTS:
        return SEPARATOR.join(names)

    columns, counts = column_counts(terms_of(vectorize(posts.texts)), int(_SHARE * len(posts)))
    topical = counts / len(posts) > _RATIO * common.weights_at(columns)
    spelt = zip(term_names(posts.texts, columns[topical]), counts[topical] / len(posts), strict=True)
    shares = {term: share for term, share in spelt if term.replace(" ", "").isalnum()}
    polar = {term for term in shares if any(word in known and known[word].valence for word in term.split())}
    phrases = [term for term in polar if " " in term and shares[term] >= _SHARE_WITH_SENTIMENT]
    for term in shares:
        # "Best" is masked in "Best Buy" alone.
        in_phrase = term in polar and any(term in phrase.split() for phrase in phrases)
        if " " not in term and not in_phrase and (term not in polar or shares[term] >= _SHARE_WITH_SENTIMENT):
            names.append(term)
    return SEPARATOR.join([*names, *sorted(phrases)])
