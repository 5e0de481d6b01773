"""Leases: small files that name a process at work, and lapse when it dies or stops renewing them.

They tell a running job's files from a dead one's, and serve as locks on file systems that have none.
"""

import json
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tollspark.core.errors import InputError, require_readable
from tollspark.fs.base import FileSystem

LEASE_VERSION = 1
_RENEW_SECONDS, _LAPSE_SECONDS = 60, 1800
_ATTEMPTS = 3

Record = dict[str, Any]


class Lease:
    """The lease at `path`, which holds for `seconds` after each renewal. Messages call what it guards `subject`."""

    def __init__(
        self,
        files: FileSystem,
        path: str,
        subject: str,
        seconds: int = _LAPSE_SECONDS,
        now: Callable[[], float] = time.time,
    ) -> None:
        self.files, self.path, self._subject, self._seconds, self._now = files, path, subject, seconds, now
        self._renewed = 0.0

    def is_held(self) -> bool:
        """Whether some process, on any machine, holds it now."""
        return self._is_live(self._read(self.path))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold a lease whose path is this process's alone. If the block fails, the file stays to mark its remains."""
        self._renew()
        with self._renewing():
            yield
        self.files.delete(self.path)

    @contextmanager
    def locked(self, whole_folder: bool = False) -> Iterator[None]:
        """Hold it as a lock, or raise InputError if another process does.

        With `whole_folder`, each contender has a path of its own and yields to any other lease in the same folder.
        That works on object stores too, which cannot create a file for only one of two writers.
        """
        for attempt in range(_ATTEMPTS):
            if attempt:
                time.sleep(random.uniform(0.05, 0.3))  # Two that start together may both have stepped back.
            if not (rival := self._take_folder() if whole_folder else self._take()):
                break
        else:
            raise InputError(
                f"{self._subject} is being written by process {rival.get('pid', '?')} on {rival.get('host', '?')}. "
                f"Wait for it to finish. If it was killed, its lease lapses within {self._seconds // 60} minutes."
            )
        try:
            with self._renewing():
                yield
        finally:
            self.files.delete(self.path)

    def confirm(self) -> None:
        """Call before a write. Raises InputError if this process stalled for so long that its lease was removed."""
        if self.files.info(self.path) is None:
            raise InputError(f"Another process took over {self._subject} while this one stalled. Run again after it.")
        if self._now() - self._renewed >= _RENEW_SECONDS:
            self._renew()

    def _take(self) -> Record:
        """Gives the holder that is in the way, if any."""
        while True:
            with suppress(FileExistsError):
                with self.files.create(self.path, overwrite=False) as stream:
                    stream.write(self._content())
                return {}
            if (record := self._read(self.path)) and self._is_live(record):
                return record
            # Without a lock of its own, the slower of two that found it dead would delete the faster one's.
            with Lease(self.files, f"{self.path}.takeover", self._subject, self._seconds, self._now).locked():
                if (record := self._read(self.path)) is not None and not self._is_live(record):
                    self.files.delete(self.path)

    def _take_folder(self) -> Record:
        """Each contender writes and then looks, so two can never both see themselves alone."""
        self._renew()
        folder, name = self.path.rsplit("/", 1)
        for file in self.files.children(folder):
            if file.name != name and file.name.endswith(".json") and (record := self._read(file.path)) is not None:
                if self._is_live(record):
                    self.files.delete(self.path)
                    return record
                self.files.delete(file.path)
        return {}

    @contextmanager
    def _renewing(self) -> Iterator[None]:
        def keep_renewing() -> None:
            while not done.wait(_RENEW_SECONDS):
                with suppress(Exception):  # The next renewal may succeed, and the job reports storage failures itself.
                    if self.files.info(self.path):  # Otherwise this process stalled, and was taken for dead.
                        self._renew()

        done, renewer = threading.Event(), threading.Thread(target=keep_renewing, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()

    def _renew(self) -> None:
        self.files.write(self.path, self._content())

    def _content(self) -> bytes:
        self._renewed = self._now()
        record = _this_process() | {"format_version": LEASE_VERSION, "expires": self._renewed + self._seconds}
        return json.dumps(record).encode()

    def _read(self, path: str) -> Record | None:
        """None where there is no file, and empty where it is damaged."""
        try:
            record = json.loads(self.files.read(path))
            version = record["format_version"]
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            return {}
        except OSError:  # Perhaps it is being renewed. Calling it dead would delete a running job's files.
            return {"expires": float("inf")}
        require_readable(version, LEASE_VERSION, path)
        return record

    def _is_live(self, record: Record | None) -> bool:
        return record is not None and record.get("expires", 0) > self._now() and not _has_died(record)


def _this_process() -> Record:
    try:
        # Containers can share a host name without seeing each other's processes.
        namespace = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        namespace = 0
    return {"host": socket.gethostname(), "namespace": namespace, "pid": os.getpid()}


def _has_died(record: Record) -> bool:
    """True only if the holder ran on this machine, and is gone."""
    here = _this_process()
    if os.name != "posix" or (record.get("host"), record.get("namespace")) != (here["host"], here["namespace"]):
        return False
    try:
        os.kill(record["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    try:
        with open(f"/proc/{record['pid']}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "Z"  # Dead, but its parent has not noticed.
    except OSError:
        return False
