"""Sentiment for unlabelled collections, learned from labelled ones.

Only the names in `__all__` are public. Each is imported at its first use, since every command and executor imports
this module.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tollspark.core import __version__

if TYPE_CHECKING:
    from tollspark.api.jobs import run
    from tollspark.api.runs import Model, Run, open_run
    from tollspark.api.transformer import SentimentTransformer
    from tollspark.core.errors import InputError
    from tollspark.learn.msida import MSIDA
    from tollspark.learn.scl import SCL
    from tollspark.learn.selection import SourceSelector
    from tollspark.learn.toll import TOLL

__all__ = [
    "MSIDA",
    "SCL",
    "TOLL",
    "InputError",
    "Model",
    "Run",
    "SentimentTransformer",
    "SourceSelector",
    "__version__",
    "open_run",
    "run",
]

_HOMES = {
    "MSIDA": "learn.msida",
    "SCL": "learn.scl",
    "TOLL": "learn.toll",
    "InputError": "core.errors",
    "Model": "api.runs",
    "Run": "api.runs",
    "SentimentTransformer": "api.transformer",
    "SourceSelector": "learn.selection",
    "open_run": "api.runs",
    "run": "api.jobs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tollspark' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tollspark.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
