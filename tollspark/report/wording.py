"""Plain words for codes, classes and numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

_TONES = {
    2: ("negative", "positive"),
    3: ("negative", "neutral", "positive"),
    4: ("very negative", "negative", "positive", "very positive"),
    5: ("very negative", "negative", "neutral", "positive", "very positive"),
}
# Of the way from guessing to being always right.
_FAIR_SKILL, _GOOD_SKILL = 0.3, 0.55


@dataclass(frozen=True)
class Caution:
    """A warning as the report words it."""

    title: str
    meaning: str
    trust: str = "Good"
    """The most trust that a target with this warning can have, in a run that does not state its trust."""

    @property
    def first_sentence(self) -> str:
        """What it means, without what to do about it."""
        return self.meaning.partition(". ")[0].removesuffix(".") + "."

    @property
    def is_for_readers(self) -> bool:
        """Whether it bears on the results, and not only on how they came about."""
        return self.trust != "Good"


WARNINGS = {
    "too_few_posts": Caution(
        "Few posts", "There are so few posts that chance can move the shares a long way. Collect more.", "Low"
    ),
    "no_sources": Caution(
        "Nothing labelled yet",
        "The model learned only from the bundled starter set, whose posts are model-written and model-labelled. Label "
        "some of these posts (tollspark sample picks them), or add labelled collections as sources.",
        "Fair",
    ),
    "starter_joined": Caution(
        "Starter set added",
        "To cover more topics than the labelled collections do, the model also learned from the bundled starter "
        "set, whose posts are model-written and model-labelled. There is nothing to mend.",
    ),
    "no_similar_source": Caution(
        "Unlike any source",
        "No labelled collection resembles this one, so the model may misread it. Label some of its posts "
        "(tollspark sample picks them), or add a closer source.",
        "Low",
    ),
    "mostly_unknown_words": Caution(
        "Unfamiliar words",
        "Most words here occur in no labelled collection, so many labels are guesses. Check that the right column "
        "was read as the text, and that the sources are in the same language.",
        "Low",
    ),
    "other_language": Caution(
        "Other languages",
        "Many posts are in a language that the sources lack. They are left out of the shares, so those authors are "
        "not heard. Add labelled posts in their language.",
        "Fair",
    ),
    "mostly_other_language": Caution(
        "Mostly unreadable",
        "Over half of the posts are in a language that the model cannot read, so the shares speak for a minority.",
        "Low",
    ),
    "repeated_text": Caution(
        "Copies drive the shares",
        "One text, or a burst of near-copies, moves a share of the whole or of one day. It may be one opinion that "
        "was reposted many times.",
        "Fair",
    ),
    "source_labels_unreliable": Caution(
        "A source was left out",
        "The labels of a labelled collection look random or inverted, so the model did not learn from it. The run's "
        "warnings name it.",
    ),
    "pooled_model": Caution(
        "General model",
        "The saved run had no model for this collection, so a general one scored it. tollspark run would adapt one.",
        "Fair",
    ),
    "not_validated": Caution(
        "Not tested on other collections",
        "No labelled collection was held out to test the method, so the expected accuracy and the ranges are rough. "
        "The test needs at least three sources, and transfer.validate_on_sources turned on.",
        "Fair",
    ),
    "adaptation_did_not_help": Caution(
        "Not adapted",
        "In tests on the labelled collections, adapting did not beat the general model, so the general one is used. "
        "There is nothing to mend.",
    ),
    "member_disagrees": Caution(
        "A source disagrees",
        "One chosen source reads these posts quite unlike the others, and was given little weight. Check that its "
        "labels are not reversed, or about something other than sentiment.",
    ),
    "encoder_did_not_help": Caution(
        "Encoder unused",
        "In tests on the labelled collections the encoder added nothing, so it has no weight. Turning it off would "
        "save time.",
    ),
    "encoder_not_tuned": Caution(
        "Encoder not tuned",
        "This kind of encoder cannot be fine-tuned, so it is used as it came, which is less accurate. Name a BERT or "
        "RoBERTa model, or set encoder.tune_posts to 0.",
    ),
    "encoder_tuned_on_target": Caution(
        "Some posts are also sources",
        "The encoder was tuned on some of these posts and knows their labels. The word model, which did not learn "
        "from them, scores them instead, so they do not flatter the expected accuracy.",
    ),
    "encoder_only_language": Caution(
        "Read by the encoder alone",
        "Many posts are in a language that no labelled collection has. The encoder reads them, less accurately, so "
        "the expected accuracy is lower and the ranges are wider. Label some, or add a source in that language.",
        "Fair",
    ),
    "outside_member_inverted": Caution(
        "An outside model is reversed",
        "One of your own models ranks these posts the opposite way to the rest, so it has no weight. Check its sign.",
    ),
    "outside_member_useless": Caution(
        "An outside model disagrees",
        "One of your own models hardly agrees with the rest, so it has almost no weight. Check that its scores are "
        "about sentiment.",
    ),
    "outside_member_unmatched": Caution(
        "An outside model is missing",
        "One of your own models has scores for too few of these posts to be used. Check that its ids match theirs.",
    ),
}
NEXT_STEPS = {
    "too_few_posts": "collect more posts",
    "mostly_other_language": "add labelled posts in that language, or connect a language model",
    "mostly_unknown_words": "check that the right column was read as the text",
    "repeated_text": "count each text once, with the setting output.copies_in_shares = false",
    "other_language": "add labelled posts in that language, or connect a language model",
    "pooled_model": "give it a model of its own, with tollspark run",
}
"""For the warnings that limit trust, the gravest first."""
REFIT_REASONS = {
    "lexicon_changed": "your own words changed",
    "filter_changed": "what counts as off topic changed",
    "requested": "a refit was asked for",
    "settings_changed": "the settings changed",
    "sources_changed": "the labelled collections changed",
    "labels_changed": "it was given other labels",
    "overlap_changed": "the posts that it shares with the sources changed",
    "members_changed": "the encoder or an outside model changed",
    "teacher_changed": "the language model or its prompt changed",
    "more_answers": "a language model has answered many more posts",
    "answers_dropped": "some of a language model's answers were removed",
    "masked_negator": "the old one took a word such as “not” for a search term",
    "overrated_accuracy": "the old one overrated its own accuracy",
    "had_no_own_model": "it had none of its own",
    "grown": "the collection has grown",
    "drifted": "people now write about other things",
    "model_damaged": "the old one's file was damaged",
}


def caution(code: str) -> Caution:
    """Put a warning code into words. One from a newer release gets a general text."""
    unknown = f"This release of tollspark has no explanation for the warning {code}. The one that made the run may."
    return WARNINGS.get(code) or Caution(spaced(code).capitalize(), unknown, "Fair")


def trust(accuracy: float | None, n_classes: int, caps: Sequence[str]) -> str:
    """Rate an expected accuracy as `Low`, `Fair` or `Good` by a rule of thumb, and no higher than any of `caps`."""
    skill = ((accuracy or 0) - 1 / n_classes) / (1 - 1 / n_classes)
    earned = "Good" if skill >= _GOOD_SKILL else "Fair" if skill >= _FAIR_SKILL else "Low"
    return min([earned, *caps], key=("Low", "Fair", "Good").index)


def class_names(scale: Sequence[Any]) -> list[str]:
    """Name each class, lowest first. A bare number says little, so it is joined by its tone."""
    if isinstance(scale[0], str) or len(scale) not in _TONES:
        return [str(label) for label in scale]
    return [f"{tone} ({label})".replace("-", "−") for label, tone in zip(scale, _TONES[len(scale)], strict=True)]


def mood(low: float, high: float) -> str:
    """Say in a few words what a net sentiment between `low` and `high` supports, if anything."""
    if low <= 0 <= high:
        return ""
    return ("Clearly " if min(abs(low), abs(high)) >= 0.2 else "Leans ") + ("positive" if low > 0 else "negative")


def without_folders(message: str) -> str:
    """A message in which each path is cut to its last part."""
    word = r"[^\s/\\:]+"
    # A folder's name may hold spaces and commas, but no word that ends as a file's name does.
    folder = rf"(?:(?!\S*\.\w+\W* ){word} ){{0,12}}{word}[/\\]+"
    absolute = rf"(?<![^\s'\"(=])(?:[\w+]+:|~|\.\.?)?[/\\]+(?:{folder})*"
    return re.sub(r"[^\s'\"(=]*[/\\](?=\S*\.[^\W\d])", "", re.sub(absolute, "", message))


def spaced(code: str) -> str:
    """Turn a code such as `empty_text` into words."""
    return code.replace("_", " ")


def points(fraction: float) -> str:
    """Format a fraction as signed percentage points: -0.123 is −12."""
    rounded = round(100 * fraction)
    return f"{rounded:+d}".replace("-", "−") if rounded else "0"


def movement(fraction: float) -> str:
    """Put a change into words: -0.123 is "down 12 points"."""
    size = abs(round(100 * fraction))
    return f"{'up' if fraction > 0 else 'down'} {counted(size, 'point')}" if size else "unchanged"


def weekday(day: date) -> str:
    """Format a day as "Sunday 22 February"."""
    return f"{day:%A} {day.day} {day:%B}"


def days_to(first: date, last: date, with_year: bool = False) -> str:
    """Format a span of days as "22 Feb", "18–20 Feb" or "28 Feb – 2 Mar"."""
    start, end = f"{first.day} {first:%b}", f"{last.day} {last:%b}" + f" {last.year}" * with_year
    if (first.year, first.month) == (last.year, last.month):
        return end if first == last else f"{first.day}–{end}"
    return f"{start}{f' {first.year}' * (with_year and first.year != last.year)} – {end}"


def percent(fraction: float | None) -> str:
    """Format a fraction as a whole percentage, and None as a dash."""
    return "–" if fraction is None else f"{fraction:.0%}"


def decimal(number: float | None) -> str:
    """Format a number with two decimals, and None as a dash."""
    return "–" if number is None else f"{number:.2f}".replace("-", "−")


def counted(count: int, noun: str = "") -> str:
    """Format a count with thousands separators, and with its noun in the singular or plural."""
    return f"{count:,} {noun}{'s' * (count != 1)}" if noun else f"{count:,}"


def shortened(text: str, most: int) -> str:
    """Cut a text to at most `most` characters, ending in an ellipsis if any were cut."""
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"
