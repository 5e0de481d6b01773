"""Pickles of the first release name this path."""

from tollspark.learn.algorithms.candidates import Candidate

__all__ = ["Candidate"]
