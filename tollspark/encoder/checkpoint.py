"""A pretrained model's files and its tuned weights: finding them, checking them, and sending them to executors."""

import functools
import hashlib
import importlib.util
import json
import sys
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tollspark.core.errors import InputError
from tollspark.core.settings import Settings
from tollspark.core.stored import stored

_EXTRA = ("torch", "transformers", "tokenizers", "safetensors", "huggingface_hub", "onnx", "onnxruntime")
# Weights come as safetensors only, since opening the older format can run code.
_FILES = (
    "config.json",
    "model*.safetensors*",
    "tokenizer*",
    "special_tokens_map.json",
    "*.txt",
    "vocab.json",
    "*.model",
)
_COMPLETE = ".tollspark-complete"


class Checkpoint(Settings):
    """A pretrained model, known by its local folder or hub name and by a digest of its files."""

    name: str
    digest: str
    """Of its files' content, so that a renamed model is the same and an updated one is not."""
    revision: str | None = None
    """The hub's commit that the files came from. A local folder has none."""

    @property
    def archive_name(self) -> str:
        """The file name under which Spark sends the model to executors."""
        return f"model-{self.digest}.tar"

    def folder(self) -> Path:
        """Find the copy that Spark sent, or else this machine's own of that revision, which must match the digest."""
        if (sent := _sent_by_spark(self.archive_name)) is not None:
            return sent
        if find_checkpoint(self.name, self.revision).digest != self.digest:
            raise InputError(
                f"The files of {self.name} are not those that this model was trained with. Restore them, or train "
                "again with `tollspark run`."
            )
        return _folder_of(self.name, self.revision)


def require_extra() -> None:
    """Raise InputError if a package of the `encoder` extra is not installed."""
    if missing := [package for package in _EXTRA if importlib.util.find_spec(package) is None]:
        raise InputError(
            f"Pretrained models need {', '.join(missing)}. Install the extra tollspark[encoder], also on the "
            "executors: in a clone, `pip install '.[encoder]'`."
        )


def model_files(folder: Path) -> list[Path]:
    """List the weights, configuration and tokenizer files in a model's folder, sorted by path."""
    return sorted({path for pattern in _FILES for path in folder.glob(pattern) if path.is_file()})


def read_config(folder: Path) -> dict[str, Any]:
    """Parse the config.json in a model's folder. A missing or damaged one raises InputError."""
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        raise InputError(f"{folder} has no readable config.json. Name a folder that `save_pretrained` wrote.") from None


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Find a model in a local folder, or on the Hugging Face hub, from which it is downloaded once."""
    require_extra()
    folder = _folder_of(name, revision)
    read_config(folder)
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"{name} has no model.safetensors. Load it and save it again with `save_pretrained`.")
    files = tuple((path, path.stat().st_mtime_ns) for path in model_files(folder))
    if Path(name).expanduser().is_dir():
        return Checkpoint(name=str(folder), digest=_digest(files))
    return Checkpoint(name=name, digest=_digest(files), revision=folder.name)


@functools.cache
def _digest(files: tuple[tuple[Path, int], ...]) -> str:
    whole = hashlib.sha256()
    for path, _ in files:
        with path.open("rb") as stream:
            whole.update(hashlib.file_digest(stream, "sha256").digest())
    return whole.hexdigest()[:24]


def _folder_of(name: str, revision: str | None) -> Path:
    if (local := Path(name).expanduser()).is_dir():
        return local.resolve()
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise InputError(f"There is no model folder {name}. Name a local folder, or a model as owner/name.")
    return _download(name, revision)


@functools.cache
def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    def snapshot(revision: str | None, offline: bool) -> Path:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(_FILES), local_files_only=offline))

    # The copy at hand comes first, so that a nightly job neither needs the hub nor changes with it.
    held = None
    with suppress(Exception):
        held = snapshot(revision, True)
    if held and (held / _COMPLETE).exists():
        return held
    try:  # Another program may have fetched only some of the files, which would give another digest.
        folder = snapshot(held.name if held else revision, False)
    except Exception as error:
        cause = type(error).__name__
    else:
        with suppress(OSError):
            (folder / _COMPLETE).touch()
        return folder
    if held and any(held.glob("model*.safetensors")):
        return held
    raise InputError(
        f"{name} is no local folder, and could not be fetched from Hugging Face ({cause}). Check the name. Without "
        "internet, download the model elsewhere and name its folder."
    )


def _sent_by_spark(archive_name: str) -> Path | None:
    files = getattr(sys.modules.get("pyspark"), "SparkFiles", None)
    if files is None or not files._is_running_on_worker:
        return None
    folder = Path(files.get(archive_name))
    return folder if folder.is_dir() else None


@stored("tuned")
@dataclass(frozen=True)
class TunedWeights:
    """The bytes of a safetensors file."""

    content: np.ndarray

    def read(self, tuned_id: str) -> bytes:
        """Its bytes, for a spec that asks for the file of this id."""
        return self.content.tobytes()


def id_of(content: bytes) -> str:
    """The id under which a run stores the file of this content, among its models."""
    return f"tuned-{hashlib.sha256(content).hexdigest()[:24]}"


def serialise(weights: dict[str, np.ndarray], base: Checkpoint) -> bytes:
    """A file of these tensors, which records the digest and revision of the model that they change."""
    from safetensors.numpy import save

    return save(weights, {"base": json.dumps(base.model_dump(exclude={"name"}))})


def checked(content: bytes, tuned_id: str) -> bytes:
    """The same bytes. Raises InputError if they do not match their id."""
    if id_of(content) != tuned_id:
        raise InputError(f"models/{tuned_id}.safetensors is damaged. Restore it, or use another run.")
    return content


def deserialise(content: bytes, tuned_id: str) -> dict[str, np.ndarray]:
    """A file's tensors by name, among them the `head`."""
    from safetensors.numpy import load

    return load(checked(content, tuned_id))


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
