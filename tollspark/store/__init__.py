"""What is kept: runs, their history and the cache."""
