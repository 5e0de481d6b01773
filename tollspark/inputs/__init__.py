"""File formats to posts. No Spark."""
