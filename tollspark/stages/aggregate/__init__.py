"""From the scores to a run's small tables."""
