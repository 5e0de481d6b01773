import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tollspark.core.errors import InputError
from tollspark.fs.lease import Lease, Lock
from tollspark.fs.local import LocalFiles

ELSEWHERE = {"format_version": 1, "host": "elsewhere", "namespace": 0, "pid": 1}


def lock_in(folder):
    return Lock(LocalFiles(), str(folder), "the folder")


@pytest.mark.parametrize("left_behind", [None, "damaged", json.dumps(ELSEWHERE | {"expires": 0})])
def test_contenders_that_start_together_never_hold_a_lock_at_once(tmp_path, left_behind):
    if left_behind:
        (tmp_path / "running.json").write_text(left_behind)
    together, inside, seen = threading.Barrier(4, timeout=60), [], []

    def contend(number):
        together.wait()
        with lock_in(tmp_path).held():
            inside.append(number)
            time.sleep(0.02)
            seen.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(4) as threads:
        ended = [threads.submit(contend, number) for number in range(4)]
    assert all(one.exception() is None or "being written" in str(one.exception()) for one in ended)
    assert (set(seen), os.listdir(tmp_path)) == ({1}, [])


def test_a_live_holder_is_named_and_keeps_its_lease(tmp_path):
    (tmp_path / "running.json").write_text(json.dumps(ELSEWHERE | {"expires": time.time() + 600}))
    with pytest.raises(InputError, match="process 1 on elsewhere"), lock_in(tmp_path).held():
        pass
    assert lock_in(tmp_path).is_held()


def test_the_file_has_the_first_releases_format(tmp_path):
    with Lease(LocalFiles(), f"{tmp_path}/running.json", "the folder").held():
        record = json.loads((tmp_path / "running.json").read_text())
    assert (record.keys(), record["format_version"], record["pid"]) == ({*ELSEWHERE, "expires"}, 1, os.getpid())


def test_a_namesake_machines_lease_is_not_taken_for_dead(tmp_path):
    with Lease(LocalFiles(), f"{tmp_path}/own.json", "the folder").held():
        dead = json.loads((tmp_path / "own.json").read_text()) | {"pid": 2**22 + 1}
    for namespace, is_held in (dead["namespace"], False), ("other-boot " + dead["namespace"].split()[-1], True):
        (tmp_path / "running.json").write_text(json.dumps(dead | {"namespace": namespace}))
        assert lock_in(tmp_path).is_held() == is_held
