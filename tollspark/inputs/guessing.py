"""The columns that the usual names miss or get wrong, told by the words in their names and by their content."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence

from tollspark.core.scale import MAX_CLASSES, canonical, has_known_order
from tollspark.core.schemas import ORIGIN_COLUMNS
from tollspark.inputs.columns import KEPT, choose, find, fold, name_words
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.ids import kind_of_ids
from tollspark.inputs.times import CLOCK, OFFSET, is_time

Cells = Callable[[str], Iterable[str | None]]
"""Gives a column's values in the file's first records."""

_TEXT = "text tweet tweets review reviews comment comments content body message feedback caption sentence post verbatim"
_HEADING = "title headline summary"
_NOT_TEXT = (
    "id url link name user author bio location address reply response developer owner quoted parent flair label "
    "translated translation date time path error type status count voice"
)
_LABEL = "label sentiment polarity rating stars star score category class"
_NOT_LABEL = "id count total average avg confidence num number user author predicted vote votes helpful"
_TIME = re.compile("date|time|created|published|posted|utc|at$|^ts$|^datum$|^fecha$")
_NOT_TIME = (
    "user author account page join joined birth update updated edited modified reply replied response collected "
    "scraped crawled retrieved indexed experience added seen zone"
)
_AUTHOR = "author user username reviewer customer sender from handle nickname screenname profile influencer"
_AUTHOR_DETAIL = "id name screen display meta owner review reviews comment post"
_PROFILE_KEY = re.compile(r'"(\w*(?:id|name))":', re.IGNORECASE)
_URLS = "permalink url link tweeturl tweetlink posturl postlink reviewurl reviewlink commenturl"
_POLAR = re.compile("positive|negative")


def fill_columns(plan: FilePlan, cells: Cells) -> None:
    """Fill in the plan's columns from its layout and names, and guess those that these leave open."""
    if not plan.layout.fixed:
        plan.guessed = Guesser(plan, cells).guesses()
    plan.columns |= plan.layout.columns(plan.names, plan)
    # A platform's ids are real, and an ingest has judged its own.
    if (plan.layout.cleaned or not plan.layout.fixed) and "id" in plan.columns and "post_key" not in plan.columns:
        plan.id_kind = kind_of_ids(cells(plan.columns["source_id" if plan.layout.cleaned else "id"]), plan.file.size)
    usual = choose(plan.names, plan.options.columns)
    if not plan.layout.fixed and "text" in usual:
        fields = ("id", "text", "created_at")
        plan.former = {field: usual.get(field, "") for field in fields if usual.get(field) != plan.columns.get(field)}


class Guesser:
    """Looks at one file's columns. What it is unsure of, it adds to the plan's `doubts`."""

    def __init__(self, plan: FilePlan, cells: Cells) -> None:
        self._plan, self._chosen = plan, plan.layout.columns(plan.names, plan)
        self.values = functools.cache(lambda name: [cell.strip() for cell in cells(name) if cell and cell.strip()])

    def guesses(self) -> dict[str, str]:
        """Give the column of each field where it differs from the usual names' choice; "" stands for none."""
        plan, found, usual_id = self._plan, {}, self._chosen.get("id", "")
        firm = {*plan.layout.own_columns(plan.names, plan), *plan.settled(plan.names)}
        steps = {
            "created_at": self._time, "time_of_day": self._time_of_day, "offset": self._offset, "label": self._label,
            "text": self._text, "id": self._id, "author": self._author, "url": self._url,
        }  # fmt: skip
        for field, step in steps.items():
            if field not in firm and (name := step()) != self._chosen.get(field, ""):
                found[field] = self._chosen[field] = name
                if field == "id" and not name:
                    found["source_id"] = usual_id
        return found

    def named(self, wanted: str = "", unwanted: str = "") -> list[str]:
        """Give the columns that no field has, whose name has a `wanted` word, if any are given, and no `unwanted`."""
        taken = {name for field, name in self._chosen.items() if not field.startswith((KEPT, *ORIGIN_COLUMNS))}
        free = {name: name_words(name) for name in self._plan.names if name not in taken}
        return [
            name
            for name, words in free.items()
            if (not wanted or words & set(wanted.split())) and words.isdisjoint(unwanted.split())
        ]

    def mostly(self, name: str, test: Callable[[str], object]) -> bool:
        """Say whether over half of a column's first values pass a test."""
        values = self.values(name)[:30]
        return sum(bool(test(value)) for value in values) > len(values) / 2

    def _time(self) -> str:
        if usual := self._chosen.get("created_at"):
            return usual
        times = [name for name in self.named("", _NOT_TIME) if _TIME.search(fold(name)) and self.mostly(name, is_time)]
        if not times and self._chosen.get("id"):  # Without an id, a time that changes would double a post.
            times = [name for name in [self._first_of("updated")] if name and self.mostly(name, is_time)]
        return min(times, key=lambda name: not self.mostly(name, re.compile(r"\d:\d|\d{9}").search), default="")

    def _time_of_day(self) -> str:
        names = (
            self.named("time hour hours hrs uhrzeit heure hora", _NOT_TIME) if self._chosen.get("created_at") else []
        )
        return next((name for name in names if self.mostly(name, re.compile(CLOCK).match)), "")

    def _offset(self) -> str:
        names = self.named("timezone zone tz offset", _NOT_TIME.removesuffix("zone"))
        return next((name for name in names if self.mostly(name, re.compile(OFFSET).match)), "")

    def _looks_like_labels(self, name: str) -> bool:
        keys = [key for value in self.values(name) if (key := canonical(value))]
        known = [key for key in keys if has_known_order(key)]
        if len(known) <= len(keys) / 2 or len(set(known)) > MAX_CLASSES:
            return False
        graded = sum(bool(re.fullmatch(r"-?(\d|10)(\.5)?", key)) for key in known) > 0.8 * len(known)
        return any(map(_POLAR.search, known)) or (graded and not name_words(name).isdisjoint(_LABEL.split()))

    def _label(self) -> str:
        plan, usual = self._plan, self._chosen.get("label", "")
        is_expected = plan.scale or plan.options.label_map
        if fold(usual) == "score" and self.values(usual) and not (is_expected or self._looks_like_labels(usual)):
            usual = ""  # Votes, or a model's output.
        # Each look at a typed file's column is a read of its own.
        likely = list(filter(self._looks_like_labels, self.named(_LABEL if plan.types else "", _NOT_LABEL)))
        return self._one_of("label", usual, likely)

    def _n_words(self, name: str) -> float:
        """The mean number of words. Where a script has no spaces, two characters make one."""
        prose = [value for value in self.values(name) if not re.match(r"[\[{][{\"'\]]|https?://\S+$", value)]
        counts = [len(re.findall(r"[\u3040-\ud7af]{1,2}|[^\W\d_]\S*", value)) for value in prose]
        return 0 if self.mostly(name, is_time) else sum(counts) / max(len(self.values(name)), 1)

    def _text(self) -> str:
        usual = self._chosen.get("text", "")
        likely = [name for name in self.named(_TEXT, f"{_NOT_TEXT} {_HEADING}") if self._n_words(name) >= 2]
        is_aside = name_words(usual) & set(_NOT_TEXT.split())  # Such as `link_flair_text`.
        if not likely and (is_aside or not usual):
            headings = self.named(_HEADING + " description" * bool(usual), _NOT_TEXT)
            likely = [name for name in headings if self._n_words(name) >= 3]
        likely = list({tuple(self.values(name)): name for name in reversed(likely)}.values())[::-1]
        if usual and not (likely and (is_aside or self.mostly(usual, str.isdigit))):
            if fold(usual) == "fulltext":
                return usual
            return self._one_of("text", usual, [name for name in likely if self.values(name) != self.values(usual)])
        # A list of users or products has prose too, but neither labels nor times.
        if self._chosen.get("label") or self._chosen.get("created_at"):
            likely = likely or [name for name in self.named("", _NOT_TEXT) if self._n_words(name) >= 4]
        # A quiet night's file has few words to go by, or none.
        scant = [name for name in self.named(_TEXT, _NOT_TEXT) if not self.values(name) or self._n_words(name) >= 1]
        return self._one_of("text", "", likely or (scant if any(map(self.values, scant)) else scant[:1]))

    def _one_of(self, field: str, usual: str, likely: Sequence[str]) -> str:
        """A usual name wins, and so does the only likely column. Among several likely ones, none does."""
        chosen, setting = usual or (likely[0] if len(likely) == 1 else ""), f"Set input.columns.{field}"
        others = " or ".join(repr(name[:40]) for name in likely[:5] if name != chosen)
        if chosen and others:
            self._plan.doubts[field] = f"{chosen!r} is read as the {field}, but {others} could be. {setting} to choose"
        elif others:
            self._plan.doubts[field] = f"{others} could each be the {field}, so none is. {setting} to choose"
        elif chosen != usual:
            self._plan.doubts[field] = f"{chosen!r} is read as the {field}, for its content. {setting} to confirm it"
        return chosen

    def _id(self) -> str:
        usual = self._chosen.get("id", "")
        if fold(usual) == "postid" and "post" not in name_words(self._chosen.get("text", "")):
            usual = find(self._plan.names, "commentid") or usual  # The post is the one that was commented on.
        if usual and self._is_shared(usual):
            return ""
        return usual or self._first_of("cid guid uuid documentid mentionid")

    def _is_shared(self, name: str) -> bool:
        """An id under which several people wrote different texts is that of a thread or product, and no evidence."""
        others = self._author_column(), self._chosen.get("text", "")
        if not all(others) or (n_ids := len(set(self.values(name)))) * 2 > len(self.values(name)):
            return False
        return all(len(set(self.values(other))) >= 2 * n_ids > 0 for other in others)

    @property
    def _needs_origin(self) -> bool:
        """Author and URL tell apart posts without real ids, and a spreadsheet can ruin those."""
        if not (name := self._chosen.get("id")) or self._plan.format in ("csv", "xlsx"):
            return True
        return kind_of_ids(self.values(name), self._plan.file.size) == "row numbers"

    def _author_column(self) -> str:
        allowed = {*_AUTHOR.split(), *_AUTHOR_DETAIL.split()}
        names = [name for name in self.named(_AUTHOR) if name_words(name) <= allowed]
        # A bare `name` may be the product's, which is no evidence by itself.
        return next(iter(names), self._first_of("screenname name" if self._chosen.get("created_at") else "screenname"))

    def _author(self) -> str:
        if not (self._needs_origin and (name := self._author_column())):
            return ""
        if self.mostly(name, lambda value: value.startswith("{")):  # A whole profile, with counters that change.
            keys = ["id", "screen_name", "username", "name", *sorted(_PROFILE_KEY.findall(self.values(name)[0]))]
            return "|".join(f"{name}.{key}" for key in dict.fromkeys(keys))
        return name

    def _url(self) -> str:
        return self._first_of(_URLS) if self._needs_origin else ""

    def _first_of(self, spellings: str) -> str:
        return next((name for spelling in spellings.split() if (name := find(self._plan.names, spelling))), "")
