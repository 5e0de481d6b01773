"""Fitting: from samples to models. No Spark and no I/O."""
