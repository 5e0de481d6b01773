"""SemEval's tweets."""

from collections.abc import Sequence

from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import SHEETS, Context, Layout, Record, Values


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
