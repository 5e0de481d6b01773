"""Telling a running job's files from a dead one's. A claim is no lock: it never makes another run wait."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tollspark.core.errors import require_readable
from tollspark.fs.files import FileSystem

CLAIM_VERSION = 1
_RENEW_SECONDS, _LAPSE_SECONDS = 60, 1800


def this_process() -> dict[str, Any]:
    try:
        # Containers can share a host name without seeing each other's processes.
        namespace = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        namespace = 0
    return {"host": socket.gethostname(), "namespace": namespace, "pid": os.getpid()}


def has_died(claim: dict[str, Any]) -> bool:
    """True only if the claim's process ran on this machine, and is gone."""
    here = this_process()
    if os.name != "posix" or (claim["host"], claim["namespace"]) != (here["host"], here["namespace"]):
        return False
    try:
        os.kill(claim["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    try:
        with open(f"/proc/{claim['pid']}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "Z"  # Dead, but its parent has not noticed.
    except OSError:
        return False


def is_live(files: FileSystem, path: str) -> bool:
    try:
        claim = json.loads(files.read(path))
        version = claim["format_version"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
    except OSError:
        return True  # Perhaps it is being renewed. Calling it dead would delete a running job's files.
    require_readable(version, CLAIM_VERSION, path)
    return claim["expires"] > time.time() and not has_died(claim)


@contextmanager
def claimed(files: FileSystem, path: str) -> Iterator[None]:
    """Keep a claim fresh while the block runs. It is left behind if the block fails."""

    def renew() -> None:
        claim = this_process() | {"format_version": CLAIM_VERSION, "expires": time.time() + _LAPSE_SECONDS}
        files.write(path, json.dumps(claim).encode())

    def keep_renewing() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Exception):  # The next renewal may succeed, and the job reports storage failures itself.
                if files.info(path):  # Otherwise this job stalled, was taken for dead, and has lost files.
                    renew()

    done, renewer = threading.Event(), threading.Thread(target=keep_renewing, daemon=True)
    renew()
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
    files.delete(path)
