"""Reading a run's small tables back."""

from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa

from tollspark.core.schemas import Row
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
        self._tables: dict[str, dict[str, list[Row]]] = {}

    def rows(self, table: str, collection: str) -> list[Row]:
        """Give one target's rows. There are none if the run is older than the table, or if there is no run."""
        if table not in self._tables:
            self._tables[table] = defaultdict(list)
            for row in read_table(self._run, table).to_pylist() if self._run else ():
                if row.get("id") not in self._purged:
                    self._tables[table][row["collection"]].append(row)
        return self._tables[table][collection]
