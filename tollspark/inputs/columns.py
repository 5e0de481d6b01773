"""Which column holds what."""

import functools
import re
from collections.abc import Sequence

from tollspark.inputs.settings import Columns

KEPT = "keep:"
"""Marks a field that `input.keep_columns` asks for."""
FORMER = "former:"
"""Marks a field that is read only to tell a post's former id."""

# In order of preference, without case, spaces or punctuation.
USUAL_NAMES = {
    "text": (
        "fulltext text tweettext rawcontent content reviewtext reviewbody posttext tweetcontent tweet body message "
        "review comment commenttext sentence post sentimenttext originaltweet"
    ),
    "id": "idstr tweetid statusid postid reviewid id messageid commentid textid uri unitid",
    "label": "label sentiment sentimentlabel polarity class target stars rating starrating overall score",
    "collection": "collection",
    "created_at": (
        "createdat tweetcreated tweetcreatedat created createdutc datetime timestamp tweetdate reviewdate date "
        "postedat publishedat unixreviewtime"
    ),
    "lang": "lang language languagecode",
    "is_repost": "isrepost isretweet referencedtweetsretweetedid retweetedstatusidstr retweetedstatusid",
    "long_text": "notetweettext noteposttext extendedtweetfulltext",
}
# Such as `airline_sentiment`, where only one column ends so.
_ENDINGS = {"label": "sentiment", "text": "text"}


@functools.lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Drop a name's case, spaces and punctuation, so that its spellings compare equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def name_words(name: str) -> set[str]:
    """Split a column's name into lower-case words, also where it is written in camel case."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def find(names: Sequence[str], wanted: str | int) -> str | None:
    """Give the column at a position from 1, or of a name: as spelled, or else in any case and spacing."""
    if isinstance(wanted, int):
        return names[wanted - 1] if wanted <= len(names) else None
    if wanted in names:
        return wanted
    return next((name for name in names if fold(wanted) and fold(name) == fold(wanted)), None)


def choose(names: Sequence[str], mapping: Columns, keep: Sequence[str] = ()) -> dict[str, str]:
    """Give each field's column: the mapped one where the file has it, else one of the usual names."""
    wishes = mapping.model_dump(exclude_none=True)
    chosen = {field: name for field, wish in wishes.items() if (name := find(names, wish))}
    free = {fold(name): name for name in reversed(names) if name not in chosen.values()}
    for field, usual in USUAL_NAMES.items():
        if field in chosen or wishes.get(field) == "" or (field == "long_text" and "text" in wishes):
            continue
        found = [free[name] for name in usual.split() if name in free]
        if not found and field in _ENDINGS:
            found = [name for name in free.values() if re.search(rf"[\W_]{_ENDINGS[field]}$", name, re.IGNORECASE)]
            found = found if len(found) == 1 else []
        if found:
            chosen[field] = found[0]
    return chosen | {KEPT + wish: name for wish in keep if (name := find(names, wish))}
