"""From files or a DataFrame to the cached table of posts."""
