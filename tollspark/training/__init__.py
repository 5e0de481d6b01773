"""Which fits run, in what order, and their caching."""
