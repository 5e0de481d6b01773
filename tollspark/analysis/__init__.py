"""From counts and samples to findings. No Spark."""
