"""Posts from the X API, stored as pages that `run` reads."""
