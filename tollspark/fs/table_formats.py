"""Folders of Delta, Hudi and Iceberg, in which replaced and deleted rows stay until only a log tells them apart."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote

from tollspark.core.errors import InputError
from tollspark.fs.base import FileInfo, FileSystem

_LEVELS = 4
_ADVICE = "Register the table in Spark's catalog, and give it as table://NAME."


def live_files(system: FileSystem, files: Sequence[FileInfo]) -> list[FileInfo]:
    """The files without those that a Delta table no longer holds. Refuses those of Hudi and Iceberg."""

    @functools.cache
    def table_above(folder: str, levels: int) -> str | None:
        with suppress(OSError):  # Credentials may end at a prefix.
            if system.info(f"{folder}/_delta_log"):
                return folder
            is_iceberg = any(one.name.endswith(".metadata.json") for one in system.children(f"{folder}/metadata"))
            if is_iceberg or system.info(f"{folder}/.hoodie"):
                kind = "an Iceberg" if is_iceberg else "a Hudi"
                raise InputError(f"{folder} is {kind} table, whose folder also holds deleted rows. {_ADVICE}")
        above, _, name = folder.rpartition("/")
        return (
            table_above(above, levels - ("=" not in name))
            if levels > 1 and above.count("/") > 1 - above.startswith("/")
            else None
        )

    live = functools.cache(_delta_files)
    tables = (
        one.name.endswith((".parquet", ".avro", ".orc", ".bin")) and table_above(one.path.rpartition("/")[0], _LEVELS)
        for one in files
    )
    return [one for one, table in zip(files, tables, strict=True) if not table or one.name in live(table)]


def _delta_files(folder: str) -> set[str]:
    """Their names alone, since each has a random one."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{folder} is a Delta table. Install tollspark with its `delta` extra. Or: {_ADVICE}"
        ) from None
    try:
        table = DeltaTable(folder)
        paths, features = table.file_uris(), table.protocol().reader_features or ()
        is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        has_vectors = "deletionVectors" in features and table.deletion_vectors().read_all().num_rows
    except Exception as error:
        raise InputError(
            f"Cannot read the log of the Delta table {folder} ({type(error).__name__}). {_ADVICE}"
        ) from None
    if is_mapped or has_vectors:
        raise InputError(f"The Delta table {folder} has deletion vectors or mapped columns. {_ADVICE}")
    return {unquote(path.rpartition("/")[2]) for path in paths}
