"""Sending pretrained models to executors, which then need neither internet nor a shared disk."""

import functools
import tarfile
import tempfile
from pathlib import Path

from tollspark.encoder.checkpoint import Checkpoint, model_files


def archive_uri(checkpoint: Checkpoint) -> str:
    """Packs a checkpoint into a temporary file, for Spark to send."""
    return write_archive(checkpoint, Path(_scratch().name)).as_uri()


def write_archive(checkpoint: Checkpoint, folder: Path) -> Path:
    """Writes a checkpoint's files as one tar file in the folder, and gives its path."""
    # The hub's cache holds links to its files.
    with tarfile.open(folder / checkpoint.archive_name, "w", dereference=True) as archive:
        for path in model_files(checkpoint.folder()):
            archive.add(path, path.name)
    return folder / checkpoint.archive_name


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory:
    """Lasts as long as the process, since executors that start late fetch from it too."""
    return tempfile.TemporaryDirectory(prefix="tollspark-models-")
