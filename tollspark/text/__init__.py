"""Text to features. No Spark."""
