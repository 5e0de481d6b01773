"""The posts that `tollspark ingest` wrote."""

from collections.abc import Sequence

from tollspark.core.schemas import has_own
from tollspark.inputs.columns import choose
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import TYPED, Layout
from tollspark.inputs.settings import POST_COLUMNS, Columns


class IngestedPosts(Layout):
    """Posts that are clean already, and keep their ids and texts."""

    name, formats, fixed, cleaned = "tollspark posts", TYPED, True, True
    signature = tuple(name for name in POST_COLUMNS if name not in ("former_id", "post_key"))  # Those came later.

    def columns(self, names: Sequence[str], plan: FilePlan) -> dict[str, str]:
        """Give the table's own columns, since the user's mapping was meant for the files that it came from."""
        subject = "subject" if has_own(names, "subject") else plan.wishes.get("subject")
        own = {name: name for name in ("source_id", "former_id", "post_key") if has_own(names, name)}
        return choose(names, Columns(text="text", id="id", subject=subject), plan.keep) | own
