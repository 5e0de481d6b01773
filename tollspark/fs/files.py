"""Choosing the file system of a path, and what works alike on all of them."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tollspark.core.errors import InputError
from tollspark.fs.base import TABLE_PREFIX, FileInfo, FileSystem
from tollspark.fs.local import LocalFiles

if TYPE_CHECKING:
    from tollspark.fs.catalog import Catalog

_ARROW_SCHEMES = ("s3", "gs", "abfs", "abfss")
_SCHEME = re.compile(r"^([A-Za-z][A-Za-z0-9+.-]+):/")


def is_local(path: str) -> bool:
    """Whether a path names this machine's own disk, without opening it."""
    scheme = _SCHEME.match(path)
    return scheme is None or scheme[1].lower() == "file"


def file_system(path: str) -> FileSystem:
    """Local paths need no JVM. Spark's connectors come first for the others, with the cluster's credentials."""
    if is_local(path):
        return LocalFiles()
    if catalog := catalog_of(path):
        return catalog
    from tollspark.fs.arrow import ArrowFiles
    from tollspark.fs.hadoop import HadoopFiles, has_connector
    from tollspark.session import is_connect, spark_session

    spark, scheme = spark_session(), path.partition(":")[0].lower()
    if scheme in _ARROW_SCHEMES and (is_connect(spark) or not has_connector(spark, scheme)):
        return ArrowFiles(path)
    if is_connect(spark):
        raise InputError(
            f"A Spark Connect client cannot open {path}. Use s3://, gs://, abfs://, table://, or a folder that this "
            "machine and the cluster mount at the same path."
        )
    return HadoopFiles(spark, path)


def catalog_of(path: str) -> "Catalog | None":
    """The catalog that holds the table which a path names, or None if the path is a file's."""
    if not path.startswith(TABLE_PREFIX):
        return None
    from tollspark.fs.catalog import Catalog
    from tollspark.session import callers_session

    return Catalog(callers_session())


def file_systems(paths: Iterable[str]) -> dict[str, FileSystem]:
    """The file system of each path. Opening one can take calls to the JVM, so paths in one folder share it."""
    folders = {path: path.rpartition("/")[0] for path in paths}
    opened = {folder: file_system(path) for folder, path in {one: path for path, one in folders.items()}.items()}
    return {path: opened[folder] for path, folder in folders.items()}


def walk(files: FileSystem, folder: str) -> list[FileInfo]:
    """Every file below a folder, except hidden ones and markers such as `_SUCCESS`."""
    found: list[FileInfo] = []
    for child in files.children(folder):
        if not child.name.startswith((".", "_")):
            found += walk(files, child.path) if child.is_folder else [child]
    return found


def literal_uri(files: FileSystem, path: str) -> str:
    """The path as Spark's readers take it: they expand wildcards, which a real name may hold."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", files.uri(path))
