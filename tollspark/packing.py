"""tollspark and the libraries it needs, as one archive for `spark-submit --archives`.

The archive holds no interpreter and no PySpark: the cluster's own PySpark is the one that matches its jars.
"""

import io
import re
import shlex
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

from tollspark.core.errors import InputError

ARCHIVE, JOB = "tollspark-env.tar.gz", "tollspark_job.py"

_FROM_THE_CLUSTER = {"pyspark", "py4j"}
_JOB = '''"""For spark-submit: takes the arguments of `tollspark`, such as `run ...` or `doctor ...`."""

from tollspark.cli import job

job()
'''
_LAUNCHER = """#!/bin/sh
# Starts this node's Python {version} with the packed libraries first on its path.
export PYTHONPATH="$(cd "$(dirname "$0")/../lib" && pwd)${{PYTHONPATH:+:$PYTHONPATH}}"
for python in "$TOLLSPARK_PYTHON" {packed_with} python{version}; do
    if command -v "$python" >/dev/null 2>&1; then exec "$python" -s "$@"; fi
done
echo "python{version}: not found on this node. Install it, or name it in TOLLSPARK_PYTHON" >&2
exit 127
"""


def pack(folder: Path, create: Callable[[str], AbstractContextManager[BinaryIO]]) -> list[str]:
    """Write the archive and a job script. Returns the names of the packed libraries."""
    libraries = required_libraries()
    files = dict(_own_files()) | {name: path for one in libraries.values() for name, path in _files_of(one)}
    try:
        with create(str(folder / ARCHIVE)) as archive, create(str(folder / JOB)) as job:
            _write_archive(archive, files)
            job.write(_JOB.encode())
    except OSError as error:
        raise InputError(f"Cannot pack into {folder}: {error}. Choose a writable folder with 1 GB free.") from None
    return sorted(libraries)


def required_libraries() -> dict[str, metadata.Distribution]:
    """Find the installed libraries that tollspark requires, directly or not, by name. Extras are left out."""
    found: dict[str, metadata.Distribution] = {}
    waiting = ["tollspark"]
    while waiting:
        requirement, _, condition = waiting.pop().partition(";")
        name = re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()
        if name in found or name in _FROM_THE_CLUSTER or "extra" in condition:
            continue
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            if condition:  # Meant for another platform or Python.
                continue
            raise InputError(f"{name} is not installed, so it cannot be packed. Run: pip install tollspark") from None
        waiting += found[name].requires or []
    del found["tollspark"]
    return found


def _own_files() -> Iterator[tuple[str, Path]]:
    """From where the package is imported, since an editable install lists none. Numba's compiled code goes along."""
    package = Path(__file__).parent
    for path in sorted(package.rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            yield path.relative_to(package.parent).as_posix(), path


def _files_of(library: metadata.Distribution) -> Iterator[tuple[str, Path]]:
    files = [file for file in library.files or [] if file.parts[0] != ".."]
    if not any(file.suffix in (".py", ".so") and "__editable__" not in file.name for file in files):
        raise InputError(
            f"{library.name} is installed without a list of its files, so it cannot be packed. Pack from a virtual "
            "environment in which pip installed it normally."
        )
    for file in files:
        if (path := Path(str(library.locate_file(file)))).is_file():
            yield file.as_posix(), path


def _write_archive(stream: BinaryIO, files: dict[str, Path]) -> None:
    version = "{}.{}".format(*sys.version_info)
    # The interpreter behind a virtual environment, under a name that only this version has.
    packed_with = shlex.quote(f"{sys.base_prefix}/bin/python{version}")
    launcher = _LAUNCHER.format(version=version, packed_with=packed_with).encode()
    entry = tarfile.TarInfo("bin/python")
    entry.size, entry.mode = len(launcher), 0o755
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1, dereference=True) as archive:
        archive.addfile(entry, io.BytesIO(launcher))
        for name, source in files.items():
            archive.add(source, f"lib/{name}", filter=_for_any_user)


def _for_any_user(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry
