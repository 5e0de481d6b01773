"""Tables, runs and the cache, on local or Hadoop file systems."""
