"""Pickles of the first release name this path."""

from tollspark.core.errors import InputError

__all__ = ["InputError"]
