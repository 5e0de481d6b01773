"""The algorithms. No Spark and no I/O."""
