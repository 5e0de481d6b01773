"""Labelled posts, as annotation tools export them and as research sets hold them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tollspark.core.scale import canonical, has_known_order
from tollspark.inputs.batches import as_string
from tollspark.inputs.file_plan import (
    JSON,
    SHEETS,
    Context,
    FilePlan,
    Layout,
    Record,
    Values,
    dig,
    is_addressed,
    list_at,
)


def _verdict(answers: Iterable[Any]) -> Any:
    """The most frequent answer, or None with a tie. Beside answers on a known scale, others are about other things."""
    plain = [answer for answer in answers if isinstance(answer, str | int | float)]
    ordered = [answer for answer in plain if has_known_order(canonical(answer) or "")]
    polar = [answer for answer in ordered if str(canonical(answer)).endswith(("positive", "neutral", "negative"))]
    leaders = Counter(polar or ordered or plain).most_common(2)
    return leaders[0][0] if len(leaders) == 1 or (leaders and leaders[0][1] > leaders[1][1]) else None


class LabelStudio(Layout):
    """Tasks in the full JSON export. The task's own time is that of the upload, and is not read."""

    name, formats, wrappers = "Label Studio", JSON, ("annotations", "completions")
    signature, fields = ("data", "annotations|completions"), {"label": "annotations|completions"}

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Lift the uploaded columns out of `data`."""
        if not isinstance(value.get("data"), dict) or is_addressed(plan):
            return None
        return [{"id": value.get("id")} | value["data"] | {"data": None, "annotations": list_at(value, *self.wrappers)}]

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the choice or rating that most annotations have, without the skipped ones."""
        if isinstance(annotations := values.get("label"), list):
            done = [one for one in annotations if not dig(one, "was_cancelled")]
            results = [dig(result, "value") for one in done for result in list_at(one, "result")]
            values["label"] = _verdict(x for one in results for x in [*list_at(one, "choices"), dig(one, "rating")])
        return [values]


class LabelStudioTable(Layout):
    """The CSV and JSON_MIN exports, with a row for each annotation."""

    name, signature = "Label Studio table", ("annotation_id", "annotator")
    fields = {"created_at": "date|timestamp|published_at|"}

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give a rating, which stands in a list of objects, as its number."""
        rating = re.fullmatch(r'\[\{"rating": ?(\d+)\}\]', as_string(values.get("label")))
        return [values | {"label": rating[1]} if rating else values]


class Prodigy(Layout):
    """The output of `db-out`. Only an accepted answer is a label, and answers about one input are one post."""

    name, signature, formats = "Prodigy", ("text", "answer", "_input_hash|_task_hash|_view_id|accept|label"), JSON
    fields = {"label": "accept|label", "url": "_input_hash", "created_at": "created_at|date|"}

    def matches(self, record: Record, context: Context) -> bool:
        """Go by the three answers that Prodigy knows."""
        return record.get("answer") in ("accept", "reject", "ignore")

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the chosen option, or the label that was asked about if the answer was yes."""
        label = values.get("label")
        label = _verdict(label or [record.get("label")]) if isinstance(label, list) else label
        return [values | {"label": label if record["answer"] == "accept" else None}]


class Argilla(Layout):
    """Records as `to_json` and `to_list` give them, nested or flat. Suggestions are no labels."""

    name, signature, wrappers = "Argilla", ("_server_id",), ("responses",)
    formats = JSON

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Flatten a nested record, as Argilla itself would."""
        if not isinstance(value.get("fields"), dict) or is_addressed(plan):
            return None
        questions = value["responses"] if isinstance(value["responses"], dict) else {}
        answers = {
            f"{name}.responses": [dig(one, "value") for one in list_at(questions, name) if _is_submitted(one)]
            for name in questions
        }
        metadata = value["metadata"] if isinstance(value.get("metadata"), dict) else {}
        return [{"id": value.get("id"), "_server_id": None} | metadata | value["fields"] | answers]

    def own_columns(self, names: Iterable[str], plan: FilePlan) -> dict[str, str]:
        """Take the responses as the label, whatever their question is called."""
        return {"label": next((name for name in names if name.endswith(".responses")), "")}

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the response that most people submitted."""
        if isinstance(values.get("label"), list):
            answers = []
            for name in (name for name in record if name.endswith(".responses")):
                states = dict(enumerate(list_at(record, f"{name}.status")))
                given = enumerate(list_at(record, name))
                answers += [answer for place, answer in given if _is_submitted({"status": states.get(place)})]
            values["label"] = _verdict(answers)
        return [values]


def _is_submitted(response: Any) -> bool:
    return dig(response, "status") not in ("draft", "discarded")


class Doccano(Layout):
    """Lines whose labels stand in a list."""

    name, signature, formats = "doccano", ("text|data", "label|labels|cats"), JSON
    fields = {"text": signature[0], "label": signature[1]}

    def matches(self, record: Record, context: Context) -> bool:
        """Look for the list."""
        return any(isinstance(record.get(key), list) for key in ("label", "labels", "cats"))

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the one label that is on a scale."""
        return [values | {"label": _verdict(label)} if isinstance(label := values.get("label"), list) else values]


class TweetEval(Layout):
    """A folder in which line n of `NAME_labels.txt` labels line n of `NAME_text.txt`."""

    name, signature, formats = "TweetEval", ("column 2",), SHEETS

    def matches(self, record: Record, context: Context) -> bool:
        """Go by whether planning found the file of labels."""
        return context.plan.line_labels is not None


class PhraseBank(Layout):
    """Lines of a sentence, `@` and its label."""

    name, signature, formats = "PhraseBank", ("column 2",), SHEETS

    def matches(self, record: Record, context: Context) -> bool:
        """Go by the dialect, which no other file has."""
        return bool(context.plan.dialect and context.plan.dialect.last_only)


class LabelText(Layout):
    """Hugging Face's sets with `label` and `label_text`. The numbers have no order, so the words are read."""

    name, signature = "Hugging Face", ("label", "label_text|label_name")
    fields = {"label": signature[1], "text": "text|sentence|tweet|review|content"}

    def own_columns(self, names: Iterable[str], plan: FilePlan) -> dict[str, str]:
        """Leave the numbers as the label where the user's scale or label map speaks of numbers."""
        own, expected = super().own_columns(names, plan), plan.options.label_map or plan.scale or ()
        if any((canonical(label) or "").lstrip("-").isdigit() for label in expected):
            own["label"] = "label"
        return own


class SemEval(Layout):
    """Rows of id, perhaps topic, label and text, with no header."""

    name, signature, formats = "SemEval", ("column 3",), SHEETS

    def matches(self, record: Record, context: Context) -> bool:
        """Go by where the columns' content has put the id, the label and the text."""
        places = [context.plan.columns.get(field) for field in ("id", "label", "text")]
        return places in (["column 1", "column 3", "column 4"], ["column 1", "column 2", "column 3"])

    def columns(self, names: Sequence[str], plan: FilePlan) -> dict[str, str]:
        """Make the topic the collection, unless the user has chosen otherwise."""
        has_topic = plan.options.columns.collection is None and "column 2" not in plan.columns.values()
        return {"collection": "column 2"} if has_topic else {}

    def posts(self, record: Record, values: Values, context: Context) -> list[Values | str]:
        """Filter the tweets that the download script has marked as deleted."""
        return ["text_not_available" if values.get("text") == "Not Available" else values]
