"""Pickles of the first release name this path."""

from tollspark.learn.algorithms.scl import SCL

__all__ = ["SCL"]
