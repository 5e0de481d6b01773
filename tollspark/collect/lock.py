"""One writer per folder, on file systems that have no locks of their own."""

import json
import random
import time
import uuid
from typing import Any, Self

from tollspark.collect.clock import Clock
from tollspark.collect.storage import FORMAT_VERSION, Folder, read_record
from tollspark.core.errors import InputError
from tollspark.fs.lease import has_died, this_process

_LEASE_SECONDS = 600
_RENEW_SECONDS = 60
_ATTEMPTS = 3


class Lease:
    """Each contender writes a claim, then looks for others, so two can never both see themselves alone.

    It is also a clock, whose sleep keeps the claim alive.
    """

    def __init__(self, folder: Folder, clock: Clock = time) -> None:
        self._files, self._root, self._clock = folder.files, folder.path, clock
        self._name = f"{uuid.uuid4().hex}.json"
        self._path = f"{self._root}/_locks/{self._name}"
        self._folder, self._renewed = folder, 0.0

    def __enter__(self) -> Self:
        for _ in range(_ATTEMPTS):
            self._claim()
            rival = self._rival()
            if not rival:
                self._folder.confirm_lease = self.confirm
                return self
            self._files.delete(self._path)
            # Two that start together both step back; the random pause lets one through.
            self._clock.sleep(random.uniform(0.05, 0.5))
        raise InputError(
            f"{self._root} is being written by process {rival['pid']} on {rival['host']}. Wait for "
            f"it to finish. If it was killed, its claim lapses within {_LEASE_SECONDS // 60} minutes."
        )

    def __exit__(self, *_: object) -> None:
        self._files.delete(self._path)

    def confirm(self) -> None:
        """Runs before each write: a process that stalled past its lease may have been replaced."""
        if self._files.info(self._path) is None:
            raise InputError(f"Another process took over {self._root} while this one stalled. Run again after it.")
        if self.time() - self._renewed >= _RENEW_SECONDS:
            self._claim()

    def time(self) -> float:
        return self._clock.time()

    def sleep(self, seconds: float) -> None:
        while seconds > 0:
            self._clock.sleep(min(seconds, _RENEW_SECONDS))
            seconds -= _RENEW_SECONDS
            self.confirm()

    def _claim(self) -> None:
        self._renewed = self.time()
        claim = this_process() | {"format_version": FORMAT_VERSION, "expires": self._renewed + _LEASE_SECONDS}
        self._files.write(self._path, json.dumps(claim).encode())

    def _rival(self) -> dict[str, Any]:
        for file in self._files.children(f"{self._root}/_locks"):
            if file.name == self._name or not file.name.endswith(".json"):
                continue
            claim = read_record(self._files, file.path)
            if claim and claim["expires"] > self.time() and not has_died(claim):
                return claim
            self._files.delete(file.path)
        return {}
