"""Labelled sets as researchers publish them."""

from collections.abc import Iterable

from tollspark.core.scale import canonical
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import SHEETS, Context, Layout, Record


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
