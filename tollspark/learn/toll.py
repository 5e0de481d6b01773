"""Pickles of the first release name this path."""

from tollspark.learn.algorithms.toll import TOLL

__all__ = ["TOLL"]
