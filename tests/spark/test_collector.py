import subprocess
import sys

_PROGRAM = """
import gc, weakref
from tollspark.spark.executor import freeze_imports

class Cycle:
    def __init__(self):
        self.own = self

freeze_imports()
frozen, later = gc.get_freeze_count(), Cycle()
watched = weakref.ref(later)
freeze_imports()
del later
gc.collect()
print(frozen > 0, watched() is None)
"""


def test_libraries_are_frozen_once_and_a_later_task_is_still_collected():
    found = subprocess.run([sys.executable, "-c", _PROGRAM], capture_output=True, text=True, check=True)
    assert found.stdout.split() == ["True", "True"]
