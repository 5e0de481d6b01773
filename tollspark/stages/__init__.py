"""One module per Spark stage: each moves data and calls `learn`."""
