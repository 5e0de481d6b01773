"""Temporary folders that hold texts: closed to other users, and removed even if this process is killed."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_MARK = f".tollspark-{socket.gethostname()}"
"""A file that the owner keeps locked. On a shared disk, another machine might not see the lock."""
# Its input ends when this process does. A JVM that outlives the process may still write for a moment.
_WATCHER = """
import shutil, sys, time
sys.stdin.read()
for pause in (0, 1, 4):
    time.sleep(pause)
    for folder in sys.argv[1:]:
        shutil.rmtree(folder, ignore_errors=True)
"""
_held: list[object] = []


def guard(folders: Sequence[str]) -> None:
    """Make these folders private until this process ends, and remove those that killed processes left beside them."""
    for folder in map(Path, folders):
        folder.chmod(0o700)
        with suppress(OSError):  # Without locks on this disk, the watcher alone removes the folder.
            _held.append(mark := (folder / f"{_MARK}.new").open("w"))
            fcntl.flock(mark, fcntl.LOCK_EX)
            os.rename(mark.name, folder / _MARK)  # Only now, or another start could take the folder for abandoned.
    for parent in {Path(folder).parent for folder in folders}:
        _remove_abandoned(parent)
    # In a session of its own, it outlives a signal to the job's whole process group.
    command, silent = [sys.executable, "-I", "-S", "-c", _WATCHER, *folders], subprocess.DEVNULL
    _held.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=silent, stderr=silent, start_new_session=True))


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.iterdir() if os.access(parent, os.R_OK) else ():
        with suppress(OSError):  # It has no mark, or a living process holds the lock.
            if folder.lstat().st_uid == os.getuid():
                with (folder / _MARK).open("r+") as mark:
                    fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
