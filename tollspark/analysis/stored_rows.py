"""Reading a run's small tables back."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import pyarrow as pa

from tollspark.core.schemas import EXAMPLE_IDS, Row
from tollspark.store.lookup import opened_part
from tollspark.store.run import RunFolder


def read_table(run: RunFolder, table: str, columns: list[str] | None = None) -> pa.Table:
    """Read a small table whole. One that the run lacks has no rows and no columns."""
    parts = []
    for part in run.parts(table):
        with opened_part(run, part) as file:
            parts.append(file.read(columns))
    return pa.concat_tables(parts) if parts else pa.table({})


class StoredRows:
    """A run's small tables by target, each read once, without the rows about the `purged` post ids."""

    def __init__(self, run: RunFolder | None = None, purged: Collection[str] = ()) -> None:
        self._run, self._purged = run, set(purged)
        self._tables: dict[str, tuple[pa.Table, dict[str, list[int]]]] = {}

    def rows(self, table: str, collection: str, columns: Sequence[str] | None = None) -> list[Row]:
        """Give one target's rows. There are none if the run is older than the table, or if there is no run."""
        if table not in self._tables:
            whole, places = read_table(self._run, table) if self._run else pa.table({}), defaultdict(list)
            for place, name in enumerate(whole["collection"].to_pylist() if len(whole) else ()):
                places[name].append(place)
            self._tables[table] = whole, places
        whole, found = self._tables[table]
        if collection not in found:
            return []
        rows = (whole.select(columns) if columns else whole).take(found[collection]).to_pylist()
        for row in rows:
            if row.get(EXAMPLE_IDS):
                row[EXAMPLE_IDS] = [post for post in row[EXAMPLE_IDS] if post not in self._purged]
        return [row for row in rows if row.get("id") not in self._purged]
