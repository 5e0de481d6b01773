"""Whole jobs: running, scoring, evaluating, pruning and purging."""
