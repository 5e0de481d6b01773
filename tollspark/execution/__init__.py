"""Where work runs: on the driver's threads, or on Spark's executors."""
