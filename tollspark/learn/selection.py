"""Pickles of the first release name this path."""

from tollspark.learn.algorithms.selection import SourceSelector

__all__ = ["SourceSelector"]
