"""Leases: small files that name a process at work, and lapse when it dies or stops renewing them.

They tell a running job's files from a dead one's, and serve as locks on file systems that have none.
"""

import json
import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tollspark.core.errors import InputError, require_readable
from tollspark.fs.base import FileSystem

LEASE_VERSION = 1
_RENEW_SECONDS, _LAPSE_SECONDS = 60, 1800
_LOCK_LAPSE_SECONDS, _POLL_SECONDS = 600, 1
_ATTEMPTS, _BACK_OFF_SECONDS = 3, (0.05, 0.3)

MAINTENANCE = "_maintenance"
"""The folder of the lock that is held while something already written is changed or removed."""

log = logging.getLogger(__name__)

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

    def confirm(self) -> None:
        """Call before a write. Raises InputError if this process stalled for so long that its lease was removed."""
        if self.files.info(self.path) is None:
            raise InputError(f"Another process took over {self._subject} while this one stalled. Run again after it.")
        if self._now() - self._renewed >= _RENEW_SECONDS:
            self._renew()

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


class Lock(Lease):
    """Lets in one process at a time. Each writes a lease of its own in `folder`, and then looks for others.

    So two can never both see themselves alone, even on an object store, which cannot create a file exclusively.
    """

    def __init__(self, files: FileSystem, folder: str, subject: str, now: Callable[[], float] = time.time) -> None:
        super().__init__(files, f"{folder}/{uuid.uuid4().hex}.json", subject, _LOCK_LAPSE_SECONDS, now)
        self._folder = folder

    def is_held(self) -> bool:
        """Whether another process holds it now."""
        return self._rival() is not None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold it while the block runs, or raise InputError if another process does."""
        try:
            for attempt in range(_ATTEMPTS):
                if attempt:
                    self.files.delete(self.path)
                    time.sleep(random.uniform(*_BACK_OFF_SECONDS))  # Two that start together may both step back.
                self._renew()
                if (rival := self._rival(clear_lapsed=True)) is None:
                    break
            else:
                raise self._refusal(rival or {})
            with self._renewing():
                yield
        finally:
            self.files.delete(self.path)

    def wait(self, seconds: float) -> None:
        """Return once no other process holds it, or raise InputError if one still does after this long.

        A caller that has first left a mark of its own, which every holder looks for, is then alone too.
        """
        deadline, told = time.monotonic() + seconds, False
        while (rival := self._rival()) is not None:
            if time.monotonic() >= deadline:
                raise self._refusal(rival)
            if not told:
                log.warning("Waiting for process %s, which is changing %s.", rival.get("pid", "?"), self._subject)
                told = True
            time.sleep(_POLL_SECONDS)

    def _rival(self, clear_lapsed: bool = False) -> Record | None:
        own = self.path.rsplit("/", 1)[1]
        for file in self.files.children(self._folder):
            if file.name != own and file.name.endswith(".json") and (record := self._read(file.path)) is not None:
                if self._is_live(record):
                    return record
                if clear_lapsed:
                    self.files.delete(file.path)
        return None

    def _refusal(self, rival: Record) -> InputError:
        return InputError(
            f"{self._subject} is being written by process {rival.get('pid', '?')} on {rival.get('host', '?')}. "
            f"Wait for it to finish. If it was killed, its lease lapses within {self._seconds // 60} minutes."
        )


def maintenance_lock(files: FileSystem, folder: str) -> Lock:
    """The lock on a folder that a purge, a prune, a rollback and a drop of labels each hold."""
    return Lock(files, f"{folder}/{MAINTENANCE}", folder)


def _this_process() -> Record:
    try:
        # Containers can share a host name without seeing each other's processes.
        # Machines can share one too, and the number of their first namespace, but not the id of their boot.
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = f"{boot} {os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        namespace = ""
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
