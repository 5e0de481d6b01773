"""Sparing Python's garbage collector the loaded libraries.

A worker collects in full after every task, and so does the driver as it exits. Each pass over the objects of numba and
pydantic would take a tenth of a second or more.
"""

import gc
import sys

_n_frozen_modules = 0


def freeze_imports() -> None:
    """If modules were loaded since the last call, keep all that is alive now out of later collections."""
    global _n_frozen_modules
    if len(sys.modules) > _n_frozen_modules:
        _n_frozen_modules = len(sys.modules)
        gc.collect()
        gc.freeze()
