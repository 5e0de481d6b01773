"""Pickles of the first release name this path."""

from tollspark.learn.algorithms.msida import MSIDA

__all__ = ["MSIDA"]
