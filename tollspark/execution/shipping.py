"""Sending pretrained models to executors, which then need neither internet nor a shared disk."""

import functools
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pyspark import SparkContext

from tollspark.encoder.checkpoint import Checkpoint, model_files


def ship(context: SparkContext, checkpoints: Iterable[Checkpoint]) -> None:
    """Also makes sure, before any work starts, that the driver has each."""
    for checkpoint in set(checkpoints):
        checkpoint.folder()
        if str(context.master).split("[")[0] != "local" and not any(
            sent.endswith(checkpoint.archive_name) for sent in context.listArchives
        ):
            context.addArchive(write_archive(checkpoint, Path(_scratch().name)).as_uri())


def write_archive(checkpoint: Checkpoint, folder: Path) -> Path:
    # The hub's cache holds links to its files.
    with tarfile.open(folder / checkpoint.archive_name, "w", dereference=True) as archive:
        for path in model_files(checkpoint.folder()):
            archive.add(path, path.name)
    return folder / checkpoint.archive_name


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory:
    """Lasts as long as the process, since executors that start late fetch from it too."""
    return tempfile.TemporaryDirectory(prefix="tollspark-models-")
