"""The columns that the usual names miss or get wrong, told by the words in their names and by their content."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from tollspark.core.scale import MAX_CLASSES, canonical, has_known_order
from tollspark.core.schemas import ORIGIN_COLUMNS
from tollspark.inputs.columns import KEPT, choose, find, fold, name_words
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.ids import kind_of_ids
from tollspark.inputs.times import CLOCK, OFFSET, is_time, parse_time

Cells = Callable[[str], Iterable[str | None]]
"""Gives a column's values in the file's first records."""

_TEXT = "text tweet tweets review reviews comment comments content body message feedback caption sentence post verbatim"
_HEADING = "title headline summary"
_NOT_TEXT = (
    "id url link name user author bio location address reply response developer owner quoted parent flair label "
    "translated translation date time path error type status count voice"
)
_REPLY = "réponse respuesta resposta antwort risposta antwoord balasan yanıt odpowiedź ответ"
_PRODUCT = "product produit producto produto produkt prodotto produk"
_SIDES = "positive positives pro pros liked advantages", "negative negatives con cons disliked disadvantages"
_LABEL = "label sentiment polarity rate rating stars star score category class"
_NOT_LABEL = "id count total average avg confidence num number user author predicted vote votes helpful"
_TIME = re.compile("date|time|created|published|posted|submitted|sent$|utc|at$|^ts$|^datum$|^fecha$")
_NOT_TIME = (
    "user author account page join joined birth update updated edited modified reply replied response collected "
    "scraped crawled retrieved indexed experience added seen answer resolution resolved closed due inserted imported "
    "loaded fetched downloaded exported parent end last purchase order delivery stay travel visit processed "
    f"dob birthday version {_REPLY} zone"
)
_AUTHOR = "author user username reviewer customer sender from handle nickname screenname profile influencer"
_AUTHOR_DETAIL = "id name screen display meta owner review reviews comment post"
_AMOUNTS = "id number code zip count total amount price salary income views likes followers members subscribers"
_WITH_CLOCK, _DAY = re.compile(r"\d:\d|\d{9}"), 86_400_000_000
_WITH_YEAR = re.compile(r"\d:\d|(?<!\d)20\d\d\D|\D20\d\d(?!\d)|^\d\d?/\d\d?/\d\d$")
_PROFILE_KEY = re.compile(r'"(\w*(?:id|name))":', re.IGNORECASE)
_URLS = "permalink url link tweeturl tweetlink posturl postlink reviewurl reviewlink commenturl"
_FRACTION = re.compile(r"\d[.,]\d*[1-9]")
_POLAR = re.compile("positive|negative|recommended")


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
        firm |= {"second_text", "title"} if "text" in firm or plan.layout.name else set()
        steps = {
            "created_at": self._time, "time_of_day": self._time_of_day, "offset": self._offset, "label": self._label,
            "text": self._text, "second_text": self._second_text, "title": self._title, "id": self._id,
            "author": self._author, "url": self._url,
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

    def _variety(self, name: str) -> float:
        """The share of a column's values that differ. It is low for what a row repeats of its group."""
        return len(set(self.values(name))) / max(len(self.values(name)), 1)

    def _moments(self, name: str) -> list[int]:
        """A column's first times, or none if it holds something else. Serial numbers need no name if they repeat."""
        values, is_named = self.values(name)[:30], bool(_TIME.search(fold(name)))
        if sum(bool(re.fullmatch(r"4\d{4}([.,]\d+)?", value)) for value in values) > 0.7 * len(values):
            is_timed = self.mostly(name, re.compile(r"[.,]\d{3}").search)
            fits = is_named or is_timed or (self._variety(name) < 0.8 and name_words(name).isdisjoint(_AMOUNTS.split()))
        else:
            fits = (is_named or self.mostly(name, _WITH_YEAR.search)) and self.mostly(name, is_time)
        return [micros for value in values if fits and (micros := parse_time(value, None, True, True) or 1)]

    def _time(self) -> str:
        usual, others = self._chosen.get("created_at", ""), self.named("", _NOT_TIME)
        is_named = [name for name in others if _TIME.search(fold(name))]
        times = {name: own for name in filter(None, [usual, *is_named]) if (own := self._moments(name))}
        if not (usual or times or self._plan.types):  # Each look at a typed file's column is a read of its own.
            times = {name: own for name in others if (own := self._moments(name))}
        if usual and usual not in times:
            return usual
        if not times and self._chosen.get("id"):  # Without an id, a time that changes would double a post.
            return next((name for name in [self._first_of("updated")] if name and self.mostly(name, is_time)), "")
        fitting = [name for name in times if not any(self._outdoes(other, name, times) for other in times)]
        fitting.sort(key=lambda name: (name != usual, not self.mostly(name, _WITH_CLOCK.search)))
        apart = [
            name
            for name in fitting[1:]
            if sum(abs(a - b) > 2 * _DAY for a, b in zip(times[name], times[fitting[0]], strict=False))
            > len(times[name]) / 2
        ]
        first = next(iter(fitting), usual)
        is_sure = not apart and (first == usual or (not usual and first in is_named))
        return first if is_sure else self._one_of("created_at", first * (first == usual), [first, *apart])

    def _outdoes(self, name: str, other: str, times: dict[str, list[int]]) -> bool:
        """Whether the other time is that of the rows' parent, of a few rows alone, or of their all being stored."""
        own, theirs = times[name], times[other]
        is_repeated = self._variety(other) <= 0.5 < self._variety(name) and self.mostly(other, _WITH_CLOCK.search)
        is_repeated = is_repeated and (len(set(theirs)) == 1 or min(own) <= max(theirs))
        is_stored = (
            max(theirs) - min(theirs) < (max(own) - min(own)) / 20
            and min(theirs) > max(own)
            and max(own) - min(own) < 400 * _DAY
        )
        return (
            (is_repeated and not self.mostly(other, re.compile("00:00(:00)?$").search))
            or is_stored
            or len(self.values(other)) <= len(self.values(name)) / 3
        )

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
        is_stars = self.mostly(name, lambda value: not re.fullmatch(r"[\d\s.,/+-]*", value))
        return any(map(_POLAR.search, known)) or (graded and (is_stars or bool(name_words(name) & set(_LABEL.split()))))

    def _label(self) -> str:
        plan, usual = self._plan, self._chosen.get("label", "")
        is_expected = plan.scale or plan.options.label_map
        if fold(usual) == "score" and self.values(usual) and not (is_expected or self._looks_like_labels(usual)):
            usual = ""  # Votes, or a model's output.
        # Each look at a typed file's column is a read of its own.
        likely = list(filter(self._looks_like_labels, self.named(_LABEL if plan.types else "", _NOT_LABEL)))
        if usual and not is_expected and (own := self.values(usual)):
            is_mean, *rivals = (any(map(_FRACTION.match, self.values(name))) for name in (usual, *likely))
            is_mean, is_constant = is_mean and not any(rivals), len(set(own)) == 1 and len(own) >= 20
            is_constant = is_constant and any(len(set(self.values(name))) > 1 for name in likely)
            if self.mostly(usual, re.compile(r"@\w+$").match) or (likely and (is_mean or is_constant)):
                usual = ""
        return self._one_of("label", usual, likely)

    def _n_words(self, name: str) -> float:
        """The mean number of words. Where a script has no spaces, two characters make one."""
        prose = [value for value in self.values(name) if not re.match(r"[\[{][{\"'\]]|<\?xml|https?://\S+$", value)]
        counts = [len(re.findall(r"[\u3040-\ud7af]{1,2}|[^\W\d_]\S*", value)) for value in prose]
        return 0 if self.mostly(name, is_time) else sum(counts) / max(len(self.values(name)), 1)

    def _text(self) -> str:
        usual = self._chosen.get("text", "")
        likely = [name for name in self.named(_TEXT, f"{_NOT_TEXT} {_HEADING}") if self._n_words(name) >= 2]
        is_aside: object = name_words(usual) & set(_NOT_TEXT.split())  # Such as `link_flair_text`.
        if not likely and (is_aside or not usual):
            headings = self.named(_HEADING + " description" * bool(usual), _NOT_TEXT)
            likely = [name for name in headings if self._n_words(name) >= 3]
        likely = list({tuple(self.values(name)): name for name in reversed(likely)}.values())[::-1]
        varied = [name for name in likely if self._variety(name) > 0.5]
        sides = self._sides()
        is_aside = is_aside or any(self._is_of_group(usual, name) for name in [*varied, *sides] if usual)
        likely = varied if varied and (is_aside or not usual) else likely
        if sides and (is_aside or not usual):
            return sides[0]
        if usual and not (likely and (is_aside or self.mostly(usual, str.isdigit))):
            if fold(usual) == "fulltext":
                return usual
            return self._one_of("text", usual, [name for name in likely if self.values(name) != self.values(usual)])
        # A note or a short list of users has prose too, but neither labels nor times.
        is_feed = self._chosen.get("label") or self._chosen.get("created_at")
        if not likely and (is_feed or any(len(self.values(one)) > 2 and one[0] != "#" for one in self._plan.names[:1])):
            prose = {name: size for name in self.named("", _NOT_TEXT) if (size := self._n_words(name)) >= 3}
            prose = {name: size for name, size in prose.items() if self._variety(name) > 0.5} or prose
            prose = {name: prose[name] for name in self.named("", f"{_REPLY} {_PRODUCT}") if name in prose} or prose
            likely = [name for name, size in prose.items() if size > max(prose.values()) / 2]
        # A quiet night's file has few words to go by, or none.
        scant = [name for name in self.named(_TEXT, _NOT_TEXT) if not self.values(name) or self._n_words(name) >= 1]
        return self._one_of("text", "", likely or (scant if any(map(self.values, scant)) else scant[:1]))

    def _is_of_group(self, name: str, rival: str) -> bool:
        """Whether it is a button's caption, or the post that rows comment on. Retweets repeat too, but not in runs."""
        own, n_runs = self.values(name), len(list(itertools.groupby(self.values(name))))
        is_repeated = n_runs <= 0.7 * len(own) or (self._variety(name) <= 0.5 and fold(name) != "text")
        return is_repeated and self._variety(rival) > 0.5 and len(self.values(rival)) * 2 >= len(own) > 3

    def _sides(self) -> list[str]:
        """The columns of a review's pros and cons in the file's order, or none."""
        found = [
            [name for name in self._plan.names if name_words(name) & set(side.split()) and self._n_words(name) >= 1.5]
            for side in _SIDES
        ]
        return sorted(found[0] + found[1], key=self._plan.names.index) if list(map(len, found)) == [1, 1] else []

    def _second_text(self) -> str:
        sides = self._sides()
        return sides[1] if sides and sides[0] == self._chosen.get("text") else ""

    def _title(self) -> str:
        """A review's own title. That of a product or of a thread repeats."""
        text = self._chosen.get("text", "")
        is_review = self._chosen.get("label") or name_words(text) & {"review", "body"}
        names = [name for name in self.named(_HEADING) if name_words(name) <= {*_HEADING.split(), "review"}]
        for name in (name for name in names if text and is_review and self._n_words(name) >= 1):
            if "review" in name_words(name):
                return name
            if self._variety(name) >= 0.7:
                self._plan.doubts["title"] = f"{name!r} is joined to the text. Set input.columns.text to choose"
                return name
        return ""

    def _one_of(self, field: str, usual: str, likely: Sequence[str]) -> str:
        """A usual name wins, and so does the only likely column. Among several likely ones, none does."""
        chosen, setting = usual or (likely[0] if len(likely) == 1 else ""), f"Set input.columns.{field}"
        role = field.replace("created_at", "time")
        others = " or ".join(repr(name[:40]) for name in likely[:5] if name != chosen)
        if chosen and others:
            self._plan.doubts[field] = f"{chosen!r} is read as the {role}, but {others} could be. {setting} to choose"
        elif others:
            self._plan.doubts[field] = f"{others} could each be the {role}, so none is. {setting} to choose"
            self._plan.doubts[field] += ", or to a list that joins them" * (field == "text")
        elif chosen != usual:
            self._plan.doubts[field] = f"{chosen!r} is read as the {role}, for its content. {setting} to confirm it"
        return chosen

    def _id(self) -> str:
        usual = self._chosen.get("id", "")
        if fold(usual) == "postid" and "post" not in name_words(self._chosen.get("text", "")):
            usual = find(self._plan.names, "commentid") or usual  # The post is the one that was commented on.
        if usual and self._is_shared(usual):
            return ""
        return usual or self._first_of("cid guid uuid documentid mentionid ticketid responseid feedbackid")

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
