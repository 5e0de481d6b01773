"""Removing posts from everything that tollspark has stored. No Spark."""
